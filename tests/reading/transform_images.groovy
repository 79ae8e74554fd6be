// Notes what QuPath sees in each image of a project, then adds rotated, flipped and cropped entries.
import java.awt.geom.AffineTransform
import java.awt.image.BufferedImage
import qupath.lib.images.servers.RotatedImageServer
import qupath.lib.images.servers.TransformedServerBuilder
import qupath.lib.projects.ProjectIO
import qupath.lib.regions.ImageRegion

def project = ProjectIO.loadProject(new File(args[0]), BufferedImage)
def server
project.imageList.each { entry ->
    server = entry.readImageData().server
    def colours = [1d, 4d].collect { downsample ->
        def region = server.readRegion(downsample, 0, 0, server.width, server.height)
        Integer.toHexString(region.getRGB(region.width - 2, region.height - 2) & 0xffffff)
    }
    def seen = [server.width, server.height, server.pixelCalibration.pixelWidthMicrons, *colours].join(' ')
    entry.putMetadataValue('Seen', seen)
}

def from = { new TransformedServerBuilder(server) }
// QuPath has a flip of its own from 0.7.
def flip = TransformedServerBuilder.methods.find { it.name == 'flip' }
[
    rotated: from().rotate(RotatedImageServer.Rotation.ROTATE_90),
    cropped: from().crop(ImageRegion.createInstance(10, 10, 99, 99, 0, 0)),
    flipped: flip ? from().flip(flip.parameterTypes[0].enumConstants.last())
                  : from().transform(new AffineTransform(-1d, 0d, 0d, 1d, server.width as double, 0d)),
].each { name, transformed -> project.addImage(transformed.build().builder).imageName = name }
project.syncChanges()
