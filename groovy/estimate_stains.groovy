// Sets the image type, and estimates the colours of the glass and the stains. Stains that you set are kept.

def settings = [
    kind: null,              // 'he' or 'hdab'; null takes the image's type
    estimate_vectors: true,  // false keeps QuPath's standard vectors, and measures only the glass
    max_angle_deg: 25,       // an estimate further than this from the standard vector gives way to it
]

import com.google.gson.Gson
import ij.plugin.filter.RankFilters
import ij.process.ColorProcessor
import java.awt.image.BufferedImage
import qupath.lib.analysis.algorithms.EstimateStainVectors
import qupath.lib.color.ColorDeconvolutionStains
import qupath.lib.color.StainVector
import qupath.lib.images.ImageData
import qupath.lib.scripting.QP

String estimate(imageData, Map settings) {
    def types = [he: ImageData.ImageType.BRIGHTFIELD_H_E, hdab: ImageData.ImageType.BRIGHTFIELD_H_DAB]
    def type = settings.kind ? types[settings.kind] : types.values().find { it == imageData.imageType }
    def server = imageData.server
    if (!type)
        throw new IllegalArgumentException("Set kind to 'he' or 'hdab'.")
    if (!server.isRGB())
        throw new IllegalArgumentException('This is not a brightfield RGB image, so it has no stains to estimate.')
    def standard = ColorDeconvolutionStains.makeDefaultColorDeconvolutionStains(type == types.he ?
        ColorDeconvolutionStains.DefaultColorDeconvolutionStains.H_E : ColorDeconvolutionStains.DefaultColorDeconvolutionStains.H_DAB)
    def text = { ColorDeconvolutionStains.getColorDeconvolutionStainsAsString(it, 3) }
    def current = imageData.imageType == type ? imageData.colorDeconvolutionStains : null
    if (current && !(text(current) in [text(standard), imageData.getProperty('qpbridge.stains')]))
        return "Kept the stains that were set by hand: ${text(current)}"

    double downsample = Math.max(1, Math.max(server.width, server.height) / 512d)
    def overview = new ColorProcessor(server.readRegion(downsample, 0, 0, server.width, server.height))
    def (red, green, blue) = glassColour(overview).toList()
    def name = standard.name.replace('default', 'qpbridge')
    def stains = new ColorDeconvolutionStains(name, standard.getStain(1), standard.getStain(2), red, green, blue)
    def vectors = [stains.getStain(1), stains.getStain(2)]
    if (settings.estimate_vectors)
        vectors = plausibleVectors(tissueSample(server, overview, downsample, stains), stains, settings.max_angle_deg)
    imageData.imageType = type
    imageData.colorDeconvolutionStains = new ColorDeconvolutionStains(name, vectors[0], vectors[1], red, green, blue)
    imageData.setProperty('qpbridge.stains', text(imageData.colorDeconvolutionStains))
    def unchanged = vectors.findAll { it in [standard.getStain(1), standard.getStain(2)] }*.name
    return text(imageData.colorDeconvolutionStains) + (unchanged ? " Standard vector for: ${unchanged.join(', ')}." : '')
}

// The commonest colour of the flat, bright areas. Pure white may be unscanned, so it comes second.
int[] glassColour(overview) {
    def (grey, low, high) = (1..3).collect { overview.convertToByteProcessor(false) }
    new RankFilters().rank(low, 2d, RankFilters.MIN)
    new RankFilters().rank(high, 2d, RankFilters.MAX)
    def pixels = 0..<grey.pixelCount
    def flat = pixels.findAll { low.get(it) in 170..254 && high.get(it) - low.get(it) <= 4 }
    if (flat.size() < 0.02 * pixels.size()) {
        def counts = grey.histogram
        int brightest = (255..0).find { counts[it..255].sum() >= 0.001 * pixels.size() }
        if (brightest < 128)
            throw new IllegalStateException('The image is too dark to be a brightfield slide.')
        flat = pixels.findAll { grey.get(it) >= brightest }
    }
    return EstimateStainVectors.getModeRGB(flat.collect { overview.get(it) } as int[])
}

// Patches from all over the tissue, side by side. In an overview, nuclei blend with what is around them.
BufferedImage tissueSample(server, overview, double overviewDownsample, stains) {
    def grey = overview.convertToByteProcessor(false)
    int palest = 0.9 * (stains.maxRed + stains.maxGreen + stains.maxBlue) / 3
    def tissue = (0..<grey.pixelCount).findAll { grey.get(it) in 16..palest }
    if (!tissue)
        throw new IllegalStateException('Found no tissue to estimate the stains from.')
    tissue.shuffle(new Random(0))
    def calibration = server.pixelCalibration
    double downsample = calibration.hasPixelSizeMicrons() ? Math.max(1, 0.5 / calibration.averagedPixelSizeMicrons) : 1
    int side = [64 * downsample, server.width, server.height].min()
    def sample = new BufferedImage(64, 64 * 64, BufferedImage.TYPE_INT_RGB)
    tissue.take(64).eachWithIndex { pixel, i ->
        int x = Math.min(server.width - side, pixel % grey.width * overviewDownsample)
        int y = Math.min(server.height - side, pixel.intdiv(grey.width) * overviewDownsample)
        sample.graphics.drawImage(server.readRegion(downsample, x, y, side, side), 0, 64 * i, null)
    }
    return EstimateStainVectors.smoothImage(sample)
}

// QuPath always returns two vectors: on a slide with no DAB, two shades of haematoxylin.
List plausibleVectors(sample, standard, Number maxAngle) {
    def usual = [standard.getStain(1), standard.getStain(2)]
    def found
    try {
        found = EstimateStainVectors.estimateStains(sample, standard, true)
    } catch (IllegalArgumentException ignored) {  // too few stained pixels, or all of one colour
        return usual
    }
    def vectors = [0, 1].collect { i ->
        def angles = usual.collect { StainVector.computeAngle(found.getStain(i + 1), it) }
        angles[i] <= maxAngle && angles[i] < angles[1 - i] ? found.getStain(i + 1) : usual[i]
    }
    return StainVector.computeAngle(vectors[0], vectors[1]) > 10 ? vectors : usual
}

// The same in every script: QuPath exits with 0 after a failure, so each outcome is logged in the project.
def status = [format: 1, script: 'estimate_stains', image: QP.getProjectEntry()?.imageName, ok: false]
try {
    status += [message: estimate(QP.getCurrentImageData(), settings + (binding.variables.overrides ?: [:])), ok: true]
    return status.message
} catch (Throwable error) {
    status.message = error.message
    throw error
} finally {
    if (QP.getProject())
        new File(QP.buildPathInProject('qpbridge-status.jsonl')).append(new Gson().toJson(status) + '\n', 'UTF-8')
}
