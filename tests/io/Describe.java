import ij.ImagePlus;
import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import loci.common.DataTools;
import loci.formats.*;
import loci.formats.meta.IMetadata;
import ome.units.UNITS;

/** Prints what Bio-Formats, or ImageJ, finds in each file: a line of tab-separated fields a series.
 *  The last field has each plane's sum, with T slowest and C fastest. */
public class Describe {
  static PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);

  static void print(Object... fields) {
    out.println(String.join("\t", Arrays.stream(fields).map(String::valueOf).toList()));
  }

  static Object microns(ome.units.quantity.Length length) {
    return length == null ? null : length.value(UNITS.MICROMETER);
  }

  static void bioFormats(String path) throws Exception {
    IMetadata meta = MetadataTools.createOMEXMLMetadata();
    ImageReader reader = new ImageReader();
    reader.setMetadataStore(meta);
    reader.setId(path);
    for (int s = 0; s < reader.getSeriesCount(); s++) {
      reader.setSeries(s);
      List<String> names = new ArrayList<>();
      for (int c = 0; c < reader.getSizeC(); c++) names.add(meta.getChannelName(s, c));
      List<Double> sums = new ArrayList<>();
      for (int t = 0; t < reader.getSizeT(); t++)
        for (int z = 0; z < reader.getSizeZ(); z++)
          for (int c = 0; c < reader.getSizeC(); c++) {
            byte[] bytes = reader.openBytes(reader.getIndex(z, c, t));
            double sum = 0;
            for (float value : (float[]) DataTools.makeDataArray(bytes, 4, true, reader.isLittleEndian()))
              sum += value;
            sums.add(sum);
          }
      var step = meta.getPixelsTimeIncrement(s);
      print(path, meta.getImageName(s),
          List.of(reader.getSizeT(), reader.getSizeZ(), reader.getSizeC(), reader.getSizeY(), reader.getSizeX()),
          step == null ? null : step.value(UNITS.SECOND), microns(meta.getPixelsPhysicalSizeZ(s)),
          microns(meta.getPixelsPhysicalSizeY(s)), microns(meta.getPixelsPhysicalSizeX(s)),
          String.join("|", names), sums);
    }
    reader.close();
  }

  static void imageJ(String path) {
    ImagePlus image = new ij.io.Opener().openImage(path);
    var scale = image.getCalibration();
    List<String> colours = new ArrayList<>();
    for (var table : image.getLuts()) colours.add(String.format("%06X", table.getRGB(255) & 0xFFFFFF));
    List<Double> sums = new ArrayList<>();
    for (int plane = 1; plane <= image.getStackSize(); plane++) {
      var pixels = image.getStack().getProcessor(plane);
      double sum = 0;
      for (int i = 0; i < pixels.getPixelCount(); i++) sum += pixels.getf(i);
      sums.add(sum);
    }
    print(path, image.getBitDepth() + " bit to " + image.getProcessor().getMax(),
        List.of(image.getNFrames(), image.getNSlices(), image.getNChannels(), image.getHeight(), image.getWidth()),
        scale.frameInterval, scale.pixelDepth, scale.pixelHeight, scale.pixelWidth,
        String.join("|", colours), sums);
  }

  public static void main(String[] arguments) throws Exception {
    loci.common.DebugTools.enableLogging("OFF");
    for (int i = 1; i < arguments.length; i++)
      if (arguments[0].equals("imagej")) imageJ(arguments[i]);
      else bioFormats(arguments[i]);
    System.exit(0);
  }
}
