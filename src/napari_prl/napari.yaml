name: napari-prl
display_name: PRL
categories: ["Image Processing", "Measurement"]
contributions:
  commands:
    - id: napari-prl.denoise
      title: Denoise with uncertainty
      python_name: napari_prl.widgets.denoise.dock:DenoiseWidget
    - id: napari-prl.measure
      title: Measure with error bars
      python_name: napari_prl.widgets.measure.dock:MeasureWidget
    - id: napari-prl.finetune
      title: Fine-tune the denoiser
      python_name: napari_prl.widgets.finetune.dock:FineTuneWidget
    - id: napari-prl.read
      title: Open a microscopy file
      python_name: napari_prl.widgets.contributions.reader:get_reader
    - id: napari-prl.specimen
      title: Simulated cell at 20 photons
      python_name: napari_prl.widgets.contributions.sample_data:cell
    - id: napari-prl.exposures
      title: Simulated cell at 2, 20 and 200 photons
      python_name: napari_prl.widgets.contributions.sample_data:exposures
    - id: napari-prl.time_series
      title: Simulated time series
      python_name: napari_prl.widgets.contributions.sample_data:time_series
    - id: napari-prl.calcium
      title: Simulated calcium movie in two channels
      python_name: napari_prl.widgets.contributions.sample_data:calcium_movie
    - id: napari-prl.photograph
      title: Photograph at peaks 1, 2 and 4
      python_name: napari_prl.widgets.contributions.sample_data:photograph
  widgets:
    - command: napari-prl.denoise
      display_name: Denoise
      tabify: true
    - command: napari-prl.measure
      display_name: Measure
      tabify: true
    - command: napari-prl.finetune
      display_name: Fine-tune
      tabify: true
  readers:
    - command: napari-prl.read
      filename_patterns:
        ["*.tif", "*.tiff", "*.btf", "*.tf8", "*.lsm", "*.stk", "*.ome", "*.zarr", "*.nd2", "*.lif",
         "*.czi", "*.ims", "*.h5", "*.hdf5", "*.mrc", "*.mrcs", "*.dv", "*.r3d"]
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
    - command: napari-prl.calcium
      key: calcium
      display_name: Simulated calcium movie (two channels)
    - command: napari-prl.photograph
      key: photograph
      display_name: Photograph (peaks 1, 2 and 4)
  menus:
    napari/layers/filter:
      - command: napari-prl.denoise
      - command: napari-prl.finetune
    napari/layers/measure:
      - command: napari-prl.measure
