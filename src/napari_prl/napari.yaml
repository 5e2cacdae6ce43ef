name: napari-prl
display_name: PRL
categories: ["Image Processing", "Measurement"]
contributions:
  commands:
    - id: napari-prl.denoise
      title: Denoise with uncertainty
      python_name: napari_prl.widgets.denoise:DenoiseWidget
    - id: napari-prl.measure
      title: Measure with error bars
      python_name: napari_prl.widgets.measure:MeasureWidget
    - id: napari-prl.finetune
      title: Fine-tune the denoiser
      python_name: napari_prl.widgets.finetune:FineTuneWidget
    - id: napari-prl.read
      title: Open a microscopy file
      python_name: napari_prl.widgets.reader:get_reader
    - id: napari-prl.specimen
      title: Simulated cell at 20 photons
      python_name: napari_prl.widgets.sample_data:cell
    - id: napari-prl.exposures
      title: Simulated cell at 2, 20 and 200 photons
      python_name: napari_prl.widgets.sample_data:exposures
    - id: napari-prl.time_series
      title: Simulated time series
      python_name: napari_prl.widgets.sample_data:time_series
    - id: napari-prl.photograph
      title: Photograph at peaks 1, 2 and 4
      python_name: napari_prl.widgets.sample_data:photograph
  widgets:
    - command: napari-prl.denoise
      display_name: Denoise
    - command: napari-prl.measure
      display_name: Measure
    - command: napari-prl.finetune
      display_name: Fine-tune
  readers:
    - command: napari-prl.read
      filename_patterns: ["*.ome.tif", "*.ome.tiff", "*.zarr", "*.nd2", "*.lif", "*.czi", "*.lsm"]
      accepts_directories: true
  sample_data:
    - command: napari-prl.specimen
      key: cell
      display_name: Simulated cell (20 photons)
    - command: napari-prl.exposures
      key: exposures
      display_name: Simulated cell (2, 20 and 200 photons)
    - command: napari-prl.time_series
      key: time_series
      display_name: Simulated time series
    - command: napari-prl.photograph
      key: photograph
      display_name: Photograph (peaks 1, 2 and 4)
  menus:
    napari/layers/filter:
      - command: napari-prl.denoise
      - command: napari-prl.finetune
    napari/layers/measure:
      - command: napari-prl.measure
