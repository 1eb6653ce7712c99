//! The vectors that are most like a query's.

use crate::Result;
use crate::error::require;

/// Keeps the few items whose vectors have the greatest cosine with a query's, of any number that it is offered.
///
/// ```
/// let mut nearest = models::Nearest::new(&[1.0, 0.0], 1);
/// nearest.offer(&[0.0, 2.0], || "north")?;
/// nearest.offer(&[3.0, 0.0], || "east")?;
/// assert_eq!(nearest.into_best(), [("east", 1.0)]);
/// # Ok::<(), models::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Nearest<T> {
    /// Of length 1.
    query: Vec<f32>,
    count: usize,
    best: Vec<(T, f32)>,
}

fn dot(x: &[f32], y: &[f32]) -> f32 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}

fn length(x: &[f32]) -> f32 {
    dot(x, x).sqrt().max(f32::MIN_POSITIVE)
}

impl<T> Nearest<T> {
    /// It will keep `count` items.
    pub fn new(query: &[f32], count: usize) -> Self {
        let length = length(query);
        Self { query: query.iter().map(|it| it / length).collect(), count, best: Vec::new() }
    }

    /// Considers a vector. `item` is called only if it is among the best so far.
    pub fn offer(&mut self, vector: &[f32], item: impl FnOnce() -> T) -> Result<()> {
        let (given, wanted) = (vector.len(), self.query.len());
        require!(
            given == wanted,
            "a vector has {given} elements, but the query's has {wanted}; use one model for both"
        );
        let cosine = dot(&self.query, vector) / length(vector);
        let place = self.best.partition_point(|it| it.1 >= cosine);
        if place < self.count && !cosine.is_nan() {
            self.best.truncate(self.count - 1);
            self.best.insert(place, (item(), cosine));
        }
        Ok(())
    }

    /// Each item with its cosine, the greatest first. Of equal ones, the earlier comes first.
    pub fn into_best(self) -> Vec<(T, f32)> {
        self.best
    }
}
