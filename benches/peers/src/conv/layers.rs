//! The layers that are raced, each with the bias and the activation that it has in its network.

use std::fmt;

use tensor_conv::Activation::{self, Gelu, Relu, Relu6};

/// A convolution of one image, which is square or else a line. Its padding keeps the size, but for the stride.
#[derive(Clone, Copy)]
pub struct Layer {
    network: &'static str,
    pub axes: usize,
    pub side: usize,
    /// Those of the input and of the result.
    pub channels: [usize; 2],
    pub taps: usize,
    pub stride: usize,
    pub groups: usize,
    pub transposed: bool,
    pub activation: Option<Activation>,
}

pub fn all() -> Vec<Layer> {
    let layer = |network, side, channels, taps, stride, activation| Layer {
        network,
        axes: 2,
        side,
        channels,
        taps,
        stride,
        groups: 1,
        transposed: false,
        activation,
    };
    let resnet =
        |side, channels, taps, stride| layer("ResNet-50", side, channels, taps, stride, Some(Relu));
    let mobile = |side, channels, taps, stride| {
        layer("MobileNetV2", side, channels, taps, stride, Some(Relu6))
    };
    let depthwise = |side, groups, stride| Layer { groups, ..mobile(side, [groups; 2], 3, stride) };
    let unet = |side, channels| layer("U-Net", side, channels, 3, 1, Some(Relu));
    let whisper = |channels, stride| Layer {
        axes: 1,
        ..layer("Whisper", 3000, channels, 3, stride, Some(Gelu))
    };
    let linear = |layer| Layer { activation: None, ..layer };
    vec![
        resnet(224, [3, 64], 7, 2),
        resnet(56, [64, 64], 3, 1),
        resnet(56, [64, 256], 1, 1),
        resnet(56, [256, 64], 1, 1),
        resnet(56, [128, 128], 3, 2),
        linear(resnet(56, [256, 512], 1, 2)),
        resnet(28, [128, 128], 3, 1),
        resnet(28, [512, 128], 1, 1),
        resnet(14, [256, 256], 3, 1),
        resnet(14, [256, 1024], 1, 1),
        resnet(14, [1024, 256], 1, 1),
        resnet(7, [512, 512], 3, 1),
        resnet(7, [2048, 512], 1, 1),
        mobile(224, [3, 32], 3, 2),
        depthwise(112, 32, 1),
        mobile(112, [16, 96], 1, 1),
        depthwise(112, 96, 2),
        depthwise(56, 144, 1),
        linear(mobile(56, [144, 24], 1, 1)),
        mobile(14, [64, 384], 1, 1),
        depthwise(14, 384, 1),
        depthwise(7, 960, 1),
        linear(mobile(7, [960, 160], 1, 1)),
        unet(128, [64, 64]),
        unet(64, [256, 128]),
        unet(32, [256, 256]),
        linear(Layer { taps: 2, stride: 2, transposed: true, ..unet(32, [256, 128]) }),
        whisper([80, 384], 1),
        whisper([384, 384], 2),
    ]
}

impl Layer {
    pub fn padding(&self) -> usize {
        (self.taps - 1) / 2
    }

    /// The shapes of the input, the filters and the result. Filters have their output channels first, even if transposed.
    pub fn shapes(&self) -> [Vec<usize>; 3] {
        let ([inputs, outputs], shape) = (self.channels, |first: [usize; 2], side| {
            [&first[..], &vec![side; self.axes]].concat()
        });
        let side =
            if self.transposed { self.side * self.stride } else { self.side.div_ceil(self.stride) };
        [
            shape([1, inputs], self.side),
            shape([outputs, inputs / self.groups], self.taps),
            shape([1, outputs], side),
        ]
    }

    /// Those of the plain sums, however they are computed.
    pub fn operations(&self) -> f64 {
        let [x, filters, y] = self.shapes();
        2.0 * filters.iter().chain(&if self.transposed { x } else { y }[2..]).product::<usize>()
            as f64
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layer { network, channels: [inputs, outputs], .. } = self;
        let [side, taps] =
            [self.side, self.taps].map(|size| vec![size.to_string(); self.axes].join("x"));
        write!(f, "conv {network} {side} {inputs}-{outputs} {taps}")?;
        if self.stride > 1 {
            write!(f, "/{}", self.stride)?;
        }
        f.write_str(if self.groups > 1 {
            " depthwise"
        } else if self.transposed {
            " transposed"
        } else {
            ""
        })
    }
}
