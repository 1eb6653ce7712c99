//! Which positions of its input each position of a resized dimension reads, and with what weights.

/// A coordinate this close to the middle of two positions counts as a tie, as in onnxruntime.
const TIE: f64 = 1e-6;

/// How a position of the output is turned into a coordinate of the input.
#[derive(Clone, Copy)]
pub(super) enum Transform {
    HalfPixel,
    /// As `HalfPixel`, but a single output reads the first input.
    PytorchHalfPixel,
    /// As `HalfPixel`, but what the rounding of the length cuts off is shared between both ends.
    Symmetric,
    AlignCorners,
    Asymmetric,
    /// TensorFlow's half pixel for nearest neighbours, which is not subtracted again.
    Centres,
    /// The output spans this part of the input, whose first position is 0 and whose last is 1.
    Crop([f32; 2]),
}

/// One dimension, with its length before and after.
pub(super) struct Axis {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) scale: f32,
    pub(super) transform: Transform,
}

impl Axis {
    /// Where `place` lies in the input. This is single precision as in onnxruntime and PyTorch,
    /// since its rounding decides which neighbour is the nearest.
    fn coordinate(&self, place: usize) -> f64 {
        let (x, from, to, scale) = (place as f32, self.from as f32, self.to as f32, self.scale);
        f64::from(match self.transform {
            Transform::PytorchHalfPixel | Transform::AlignCorners if self.to == 1 => 0.0,
            Transform::HalfPixel | Transform::PytorchHalfPixel => (x + 0.5) / scale - 0.5,
            Transform::Symmetric => {
                let offset = f64::from(from / 2.0 * (1.0 - to / (scale * from)));
                (offset + (f64::from(x) + 0.5) / f64::from(scale) - 0.5) as f32
            }
            Transform::AlignCorners => x * (from - 1.0) / (to - 1.0),
            Transform::Asymmetric => x / scale,
            Transform::Centres => (x + 0.5) / scale,
            Transform::Crop([start, end]) if self.to == 1 => 0.5 * (start + end) * (from - 1.0),
            Transform::Crop([start, end]) => {
                start * (from - 1.0) + x * (end - start) * (from - 1.0) / (to - 1.0)
            }
        })
    }

    pub(super) fn is_outside(&self, place: usize) -> bool {
        !self.contains(self.coordinate(place))
    }

    fn contains(&self, coordinate: f64) -> bool {
        (0.0..=(self.from - 1) as f64).contains(&coordinate)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Up when shrinking, and otherwise down, as onnxruntime does before opset 11.
    ByScale,
}

#[derive(Clone, Copy)]
pub(super) enum Filter {
    Nearest(Rounding),
    Smooth {
        /// The coefficient of Keys' cubic. Without one the filter is linear.
        cubic: Option<f64>,
        /// Whether the filter widens as much as the dimension shrinks.
        antialias: bool,
        /// Whether a tap beyond an edge is dropped. Otherwise it reads the edge.
        excludes_outside: bool,
    },
}

impl Filter {
    /// Whether it only shows each position `scale` times over, whatever the length.
    pub(super) fn repeats(self, transform: Transform, scale: f32) -> bool {
        let is_periodic = !matches!(transform, Transform::AlignCorners | Transform::Crop(_));
        let is_whole = scale >= 1.0 && scale.fract() == 0.0;
        let one = Axis { from: 1, to: scale as usize, scale, transform };
        matches!(self, Self::Nearest(_))
            && is_periodic
            && is_whole
            && [0, one.to - 1].into_iter().all(|place| self.source(&one, place, 0) == 0.0)
    }

    /// How many inputs each output reads.
    pub(super) fn taps(self, axis: &Axis) -> usize {
        let Self::Smooth { cubic, .. } = self else { return 1 };
        let radius = if cubic.is_some() { 2.0 } else { 1.0 };
        (2.0 * (radius / self.sharpness(axis)).ceil()) as usize
    }

    /// The position that one tap of `place` reads, which may lie beyond an edge.
    pub(super) fn source(self, axis: &Axis, place: usize, tap: usize) -> f64 {
        let x = axis.coordinate(place);
        match self {
            Self::Nearest(Rounding::HalfDown) => (x - 0.5 - TIE).ceil(),
            Self::Nearest(Rounding::HalfUp) => (x + 0.5 + TIE).floor(),
            Self::Nearest(Rounding::Up) => x.ceil(),
            Self::Nearest(Rounding::ByScale) if axis.scale < 1.0 => x.ceil(),
            Self::Nearest(Rounding::Down | Rounding::ByScale) => x.floor(),
            Self::Smooth { .. } => x.floor() + (tap + 1) as f64 - (self.taps(axis) / 2) as f64,
        }
    }

    /// The weight of one tap, before it is divided by the [total](Self::total_weight).
    pub(super) fn weight(self, axis: &Axis, place: usize, tap: usize) -> f64 {
        let Self::Smooth { cubic, excludes_outside, .. } = self else { return 1.0 };
        let source = self.source(axis, place, tap);
        let d = (source - axis.coordinate(place)).abs() * self.sharpness(axis);
        match cubic {
            _ if excludes_outside && !axis.contains(source) => 0.0,
            None => (1.0 - d).max(0.0),
            Some(a) if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            Some(a) if d < 2.0 => a * (d - 1.0) * (d - 2.0) * (d - 2.0),
            Some(_) => 0.0,
        }
    }

    /// The sum of the weights of `place`, or 1 if no tap has any.
    pub(super) fn total_weight(self, axis: &Axis, place: usize) -> f64 {
        let total: f64 = (0..self.taps(axis)).map(|tap| self.weight(axis, place, tap)).sum();
        if total == 0.0 { 1.0 } else { total }
    }

    /// What a distance in the input is multiplied by before the filter sees it.
    fn sharpness(self, axis: &Axis) -> f64 {
        match self {
            Self::Smooth { antialias: true, .. } => f64::from(axis.scale).min(1.0),
            _ => 1.0,
        }
    }
}
