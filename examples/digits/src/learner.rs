//! Feeding the network: epochs, tests and checkpoints.

use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};
use rand::Rng;
use tensor_core::{Device, View};
use tensor_rand::Generator;

use crate::data::{CLASSES, DARKEST, Digit, Digits, PIXELS};
use crate::model::Model;
use crate::network::{BATCH, LOGITS, Network, PREDICT};

/// A network, and the images that it learns from.
pub struct Learner<'a> {
    network: Network,
    digits: &'a Digits,
    seed: u64,
    /// The places of the images to train on, in the order of the last epoch.
    order: Vec<usize>,
}

impl<'a> Learner<'a> {
    /// An untrained network. With a `budget`, what does not fit goes to a file in the folder
    /// `offload`, or else in the user's cache. Fails if the budget is too small, or the file cannot be made.
    pub fn new(
        model: Model,
        digits: &'a Digits,
        device: &Device,
        seed: u64,
        budget: Option<usize>,
        offload: Option<&Path>,
    ) -> Result<Learner<'a>> {
        let mut network = Network::new(model, device, seed, budget, offload)?;
        let origin = [seed.cast_signed(), digits.checksum().into()];
        let state = network.trainer.state_mut::<i64>(network.origin)?;
        View::from_slice([2], &origin)?.transfer_into(state)?;
        Ok(Learner { network, digits, seed, order: vec![0; digits.split().0.len()] })
    }

    /// The size of the arena, which is all that training holds on the device, and of the offload file.
    pub fn bytes(&self) -> [usize; 2] {
        self.network.bytes
    }

    /// The steps so far, those of a checkpoint included.
    pub fn steps(&self) -> u64 {
        self.network.trainer.steps()
    }

    /// The epochs so far.
    pub fn epochs(&self) -> u64 {
        self.steps() / self.order.len().div_ceil(BATCH) as u64
    }

    /// Trains on each image once, with no allocation, and returns their mean loss.
    pub fn epoch(&mut self) -> Result<f64> {
        // Stream 0 drew the parameters.
        let generator = Generator::with_stream(self.seed, self.epochs() + 1);
        shuffle(&mut self.order, generator);
        let (images, mut total) = (self.digits.split().0, 0.0);
        for batch in self.order.chunks(BATCH) {
            bind(&mut self.network, batch.iter().map(|&place| &images[place]))?;
            let loss = self.network.trainer.step()?.get::<f32>("loss")?.get([])?;
            total += f64::from(loss) * batch.len() as f64;
        }
        Ok(total / images.len() as f64)
    }

    /// The share of the test images whose label gets the highest score.
    pub fn accuracy(&mut self) -> Result<f64> {
        let (images, mut right) = (self.digits.split().1, 0);
        for batch in images.chunks(BATCH) {
            bind(&mut self.network, batch.iter())?;
            let logits = self.network.trainer.run(PREDICT)?.get::<f32>(LOGITS)?.to_vec()?;
            for (scores, digit) in logits.chunks(CLASSES).zip(batch) {
                let own = scores[usize::from(digit.label)];
                let beaten = scores.iter().filter(|&&score| score < own).count();
                right += usize::from(beaten == CLASSES - 1);
            }
        }
        Ok(right as f64 / images.len() as f64)
    }

    /// Replaces the file at `path` with a checkpoint.
    pub fn save(&mut self, path: &Path) -> Result<()> {
        Ok(self.network.trainer.save(path)?)
    }

    /// Goes on from a checkpoint. Fails unless it was made with the same seed and images.
    pub fn resume(mut self, path: &Path) -> Result<Learner<'a>> {
        let Network { trainer, origin, .. } = &mut self.network;
        trainer.load(path)?;
        let (origin, path) = (trainer.state::<i64>(*origin)?, path.display());
        let seed = origin.get([0])?.cast_unsigned();
        ensure!(
            seed == self.seed,
            "{path} was trained with --seed {seed}, not {}: pass that, or name another checkpoint",
            self.seed
        );
        ensure!(
            origin.get([1])? == i64::from(self.digits.checksum()),
            "{path} was trained on other images: pass the same --data, or name another checkpoint"
        );
        Ok(self)
    }
}

fn bind<'d>(network: &mut Network, batch: impl ExactSizeIterator<Item = &'d Digit>) -> Result<()> {
    let (rows, mut pixels, mut labels) = (batch.len(), [[0.0; PIXELS]; BATCH], [0; BATCH]);
    for (row, digit) in batch.enumerate() {
        pixels[row] = digit.pixels.map(|pixel| f32::from(pixel) / f32::from(DARKEST));
        labels[row] = u32::from(digit.label);
    }
    let pixels = View::from_slice([rows, PIXELS], pixels[..rows].as_flattened())?;
    network.trainer.bind(network.pixels, pixels)?;
    Ok(network.trainer.bind(network.labels, View::from_slice([rows], &labels[..rows])?)?)
}

/// Writes a permutation. `rand`'s own shuffle may change with its version, and a seed's bits must not.
fn shuffle(order: &mut [usize], mut generator: Generator) {
    for end in 0..order.len() {
        order[end] = end;
        order.swap(end, (generator.next_u64() % (end as u64 + 1)) as usize);
    }
}

impl fmt::Debug for Learner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Learner with seed {}: {:?}", self.seed, self.network.trainer)
    }
}
