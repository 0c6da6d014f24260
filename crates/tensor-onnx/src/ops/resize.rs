//! Resizing. PyTorch's usual ways have a kernel, and any other reads through tables of places and weights.

use tensor_core::{Result, bail};
use tensor_graph::{Dim, Interpolation, Value};

use super::table::{Operator, one};
use crate::node::{Kind, Node};
use crate::sizes::{ONE, ZERO, fixed};

pub(super) const ALL: &[Operator] =
    &[one("Resize", RESIZE, resize), one("Upsample", "mode=nearest|linear scales", resize)];

const RESIZE: &str = "antialias axes \
    coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|\
    tf_half_pixel_for_nn|tf_crop_and_resize cubic_coeff_a exclude_outside extrapolation_value \
    keep_aspect_ratio_policy=stretch|not_larger|not_smaller mode=nearest|linear|cubic \
    nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil";

/// The most entries in the table of one axis.
const MOST_ENTRIES: f64 = (1 << 22) as f64;

struct Method {
    mode: String,
    coordinates: String,
    /// It is empty before opset 11, where the way depends on the scale.
    rounding: String,
    antialias: bool,
    excludes_outside: bool,
    cubic: f64,
}

/// What becomes of one axis.
#[derive(Clone, Copy)]
struct Stretch {
    input: Dim,
    output: Dim,
    /// The scale, unless it is the ratio of the sizes.
    scale: Option<f64>,
    /// The part of the input that is read, from 0 to 1.
    region: [f64; 2],
}

impl Stretch {
    fn changes(&self) -> bool {
        self.input != self.output || self.scale.is_some() || self.region != [0.0, 1.0]
    }

    fn scaled(self, scale: f64) -> Result<Stretch> {
        if !(scale > 0.0 && scale < MOST_ENTRIES) {
            bail!(InvalidArgument, "a scale is {scale}");
        }
        if let Some(input) = self.input.fixed() {
            let exact = f64::from(input as f32 * scale as f32);
            return Ok(Stretch {
                output: (exact as usize).into(),
                scale: (exact.fract() != 0.0).then_some(scale),
                ..self
            });
        }
        // A fraction stands for the scale if it gives the same size for every input.
        let mut fractions = (1..=100).map(|under| ((scale * under as f64).round() as usize, under));
        let agrees = |&(over, under): &(usize, usize)| {
            let is_close = (over as f32 / under as f32) == scale as f32;
            is_close
                && (under.is_power_of_two()
                    || (0..=self.input.bound().min(1 << 24))
                        .all(|n| (n as f32 * scale as f32) as usize == n * over / under))
        };
        match fractions.find(agrees) {
            Some((over, under)) => Ok(Stretch {
                output: self.input * over / under,
                scale: (under > 1).then_some(scale),
                ..self
            }),
            None => fixed(self.input, &format!("a size that is scaled by {scale}")).map(|_| self),
        }
    }
}

fn resize(n: &Node<'_, '_>) -> Result<Value> {
    let is_old = n.opset < 11;
    let method = Method {
        mode: n.text("mode", "nearest")?,
        coordinates: n.text(
            "coordinate_transformation_mode",
            if is_old { "asymmetric" } else { "half_pixel" },
        )?,
        rounding: n.text("nearest_mode", if is_old { "" } else { "round_prefer_floor" })?,
        antialias: n.flag("antialias", false)?,
        excludes_outside: n.flag("exclude_outside", false)?,
        cubic: n.float("cubic_coeff_a", -0.75)?,
    };
    let (x, stretches) = (n.input(0)?, stretches(n, &method)?);
    if n.f.dtype(x)?.is_float()
        && let Some(interpolation) = method.kernel(&stretches)
    {
        return n.f.resize(
            x,
            Vec::from_iter(stretches[2..].iter().map(|axis| axis.output)),
            interpolation,
        );
    }
    let wide = if method.mode == "nearest" { x } else { n.widened(x)?.value() };
    let mut changed = stretches.iter().enumerate().filter(|(_, stretch)| stretch.changes());
    n.narrowed(
        changed.try_fold(wide, |x, (axis, stretch)| method.through_tables(n, x, axis, stretch))?,
    )
}

fn stretches(n: &Node<'_, '_>, method: &Method) -> Result<Vec<Stretch>> {
    let (f, shape) = (n.f, n.f.shape(n.input(0)?)?);
    let mut all = Vec::from_iter(shape.iter().map(|&input| Stretch {
        input,
        output: input,
        scale: None,
        region: [0.0, 1.0],
    }));
    let axes = n.axes(4, shape.len())?.unwrap_or_else(|| (0..shape.len()).collect());
    let is_given = |place| {
        n.optional(place).is_some_and(|x| f.shape(x).is_ok_and(|shape| !shape.contains(&ZERO)))
    };
    let check = |len: usize, each: usize| match len == each * axes.len() {
        true => Ok(()),
        false => bail!(Shape, "a list of {len} numbers does not fit the axes {axes:?}"),
    };
    if method.coordinates == "tf_crop_and_resize" {
        let region = n.numbers_input(1, "`roi`")?;
        check(region.len(), 2)?;
        axes.iter()
            .enumerate()
            .for_each(|(i, &axis)| all[axis].region = [region[i], region[axes.len() + i]]);
    }
    if !is_given(3) {
        let scales = match n.attribute("scales", Kind::Floats)? {
            Some(given) => given.floats.iter().map(|&scale| scale.into()).collect(),
            None => n.numbers_input(if n.opset < 11 { 1 } else { 2 }, "`scales`")?,
        };
        check(scales.len(), 1)?;
        for (&axis, scale) in axes.iter().zip(scales) {
            all[axis] = all[axis].scaled(scale)?;
        }
        return Ok(all);
    }
    let (sizes, policy) =
        (n.sizes_input(3, "`sizes`")?, n.text("keep_aspect_ratio_policy", "stretch")?);
    check(sizes.len(), 1)?;
    axes.iter().zip(sizes).for_each(|(&axis, size)| all[axis].output = size);
    if policy != "stretch" {
        let ratio = |&axis: &usize| {
            Ok(fixed(all[axis].output, "a size")? as f64 / fixed(all[axis].input, "a size")? as f64)
        };
        let ratios = axes.iter().map(ratio).collect::<Result<Vec<_>>>()?;
        let scale =
            ratios.into_iter().reduce(if policy == "not_larger" { f64::min } else { f64::max });
        for &axis in &axes {
            let output = (scale.unwrap_or(1.0) * all[axis].input.bound() as f64 + 0.5) as usize;
            all[axis] = Stretch { output: output.into(), scale, ..all[axis] };
        }
    }
    Ok(all)
}

impl Method {
    /// The interpolation of [`Function::resize`](tensor_graph::Function::resize) that does this, if one does.
    fn kernel(&self, all: &[Stretch]) -> Option<Interpolation> {
        let (whole, spatial) =
            all.split_at_checked(2).filter(|(_, spatial)| (1..=3).contains(&spatial.len()))?;
        let is_plain =
            !whole.iter().any(Stretch::changes) && spatial.iter().all(|axis| axis.scale.is_none());
        let is_multiple =
            spatial.iter().all(|axis| axis.output / axis.input * axis.input == axis.output);
        let is_long = spatial.iter().all(|axis| axis.output != ONE);
        Some(match (&*self.mode, &*self.coordinates, &*self.rounding) {
            _ if !is_plain || self.antialias && !is_multiple => return None,
            ("nearest", "asymmetric", "floor") => Interpolation::Nearest,
            ("nearest", "asymmetric", "")
            | ("nearest", "half_pixel", "round_prefer_floor" | "round_prefer_ceil")
                if is_multiple =>
            {
                Interpolation::Nearest
            }
            ("linear", "half_pixel" | "half_pixel_symmetric", _) => Interpolation::Linear,
            ("linear", "pytorch_half_pixel", _) if is_long => Interpolation::Linear,
            ("linear", "align_corners", _) => Interpolation::LinearAligned,
            _ => return None,
        })
    }

    /// Where in the input the result at `place` lies.
    fn source(&self, place: f64, stretch: &Stretch) -> f64 {
        let (input, output, [start, end]) =
            (stretch.input.bound() as f64, stretch.output.bound() as f64, stretch.region);
        let length = stretch.scale.map_or(output, |scale| scale * input);
        let centred = (place + 0.5) * input / length - 0.5;
        match &*self.coordinates {
            "asymmetric" => place * input / length,
            "tf_half_pixel_for_nn" => centred + 0.5,
            "half_pixel_symmetric" => centred + input / 2.0 * (1.0 - output / length),
            "pytorch_half_pixel" | "align_corners" if output == 1.0 => 0.0,
            "align_corners" => place * (input - 1.0) / (length - 1.0),
            "tf_crop_and_resize" if output == 1.0 => (start + end) / 2.0 * (input - 1.0),
            "tf_crop_and_resize" => {
                (start + place * (end - start) / (length - 1.0)) * (input - 1.0)
            }
            _ => centred,
        }
    }

    fn nearest(&self, at: f64, scale: f64) -> f64 {
        match &*self.rounding {
            "round_prefer_floor" => (at - 0.5).ceil(),
            "round_prefer_ceil" => (at + 0.5).floor(),
            "ceil" => at.ceil(),
            "" if scale < 1.0 => at.ceil(),
            _ => at.floor(),
        }
    }

    /// The weight of an element at this distance.
    fn weight(&self, d: f64) -> f64 {
        match (&*self.mode, self.cubic) {
            ("linear", _) => (1.0 - d).max(0.0),
            (_, a) if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            (_, a) if d < 2.0 => a * (((d - 5.0) * d + 8.0) * d - 4.0),
            _ => 0.0,
        }
    }

    fn through_tables(
        &self,
        n: &Node<'_, '_>,
        x: Value,
        axis: usize,
        stretch: &Stretch,
    ) -> Result<Value> {
        let (f, rank) = (n.f, n.rank(x)?);
        // With a given scale, these ways have the same table for every size, but for where it ends.
        let is_steady =
            matches!(&*self.coordinates, "asymmetric" | "half_pixel" | "pytorch_half_pixel");
        let is_whole = stretch.output / stretch.input * stretch.input == stretch.output
            && (stretch.output / stretch.input).fixed().is_some();
        if !(is_steady && !self.excludes_outside && (stretch.scale.is_some() || is_whole)) {
            [stretch.input, stretch.output]
                .into_iter()
                .try_for_each(|size| fixed(size, "a size that is resized in this way").map(drop))?;
        }
        if self.coordinates == "pytorch_half_pixel" && stretch.output.fixed().is_none() {
            n.require(2.into(), stretch.output, &format!("{} > 1", stretch.output))?;
        }
        let (last, output) = (stretch.input.bound() as f64 - 1.0, stretch.output.bound());
        let rows = |table: Value| f.slice(table, 0, 0, stretch.output);
        let read = |places: Value| f.gather(x, axis, f.minimum(rows(places)?, stretch.input - 1)?);
        let scale = stretch.scale.unwrap_or(output as f64 / (last + 1.0));
        let squeeze = if self.antialias && output > 0 { scale.min(1.0) } else { 1.0 };
        let reach = (if self.mode == "cubic" { 2.0 } else { 1.0 } / squeeze).ceil();
        if output as f64 * 2.0 * reach > MOST_ENTRIES || last < 0.0 {
            bail!(
                Unsupported,
                "an axis of {} cannot be resized to {output} in this way",
                stretch.input
            );
        }
        let sources = Vec::from_iter((0..output).map(|place| self.source(place as f64, stretch)));
        let index = |at: f64| at.clamp(0.0, last) as i64;
        let mut y = if self.mode == "nearest" {
            let places = Vec::from_iter(sources.iter().map(|&at| index(self.nearest(at, scale))));
            read(n.table(&[output], &places)?)?
        } else {
            let (taps, mut places, mut weights) = (2 * reach as usize, Vec::new(), Vec::new());
            for &at in &sources {
                let near = (0..taps).map(|tap| at.floor() - reach + 1.0 + tap as f64);
                let counts =
                    |place: f64| f64::from(!self.excludes_outside || (0.0..=last).contains(&place));
                let own = near
                    .clone()
                    .map(|place| counts(place) * self.weight((place - at).abs() * squeeze));
                let total: f64 = own.clone().sum();
                places.extend(near.map(index));
                weights.extend(own.map(|weight| weight / total));
            }
            let weights =
                n.table(&[&[output, taps], &vec![1; rank - axis - 1][..]].concat(), &weights)?;
            f.sum(
                f.mul(
                    read(n.table(&[output, taps], &places)?)?,
                    f.cast(rows(weights)?, f.dtype(x)?)?,
                )?,
                axis + 1,
            )?
        };
        if self.coordinates == "tf_crop_and_resize" {
            let is_inside = Vec::from_iter(sources.iter().map(|at| (0.0..=last).contains(at)));
            y = f.if_else(
                n.along(n.table(&[output], &is_inside)?, axis, rank)?,
                y,
                n.float("extrapolation_value", 0.0)?,
            )?;
        }
        Ok(y)
    }
}
