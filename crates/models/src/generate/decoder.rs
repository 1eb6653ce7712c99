//! What a generator needs of a model, and how one that is defined here gives it.

use ir::tilegraph::{bf16, f16};
use ir::{Builder, DType, Session};

use super::cache::KeyValueCache;
use super::{GeneratorOptions, SequenceId};
use crate::error::require;
use crate::graphs::CachedShape;
use crate::{Head, Model, Result};

/// A step has room for at least this many tokens, so that smaller limits all give the same arithmetic.
const LEAST_STEP_ROWS: usize = 12;
/// The head scores at least this many rows at once.
const LEAST_HEAD_ROWS: usize = 48;

/// Some tokens of one sequence.
pub(super) struct Feed<'a> {
    pub(super) sequence: SequenceId,
    /// All that is known of the sequence.
    pub(super) tokens: &'a [u32],
    /// The positions to read now. All before them have been read.
    pub(super) new: std::ops::Range<usize>,
}

pub(super) trait Decoder: Send {
    /// Reads up to a chunk of prompts or, if it `is_step`, one generated token of each sequence.
    fn read(&mut self, feeds: &[Feed<'_>], is_step: bool) -> Result<()>;

    /// Gives `visit` the place in `rows` and the scores for what follows each of those tokens of the last read.
    fn score(
        &mut self,
        rows: &[usize],
        visit: &mut dyn FnMut(usize, &mut [f32]) -> Result<()>,
    ) -> Result<()>;

    /// Forgets a sequence's tokens after the first `len`, or more of them. Says how many are left.
    fn rewind(&mut self, sequence: SequenceId, len: usize) -> usize;
}

/// Three programs, which are compiled once and share the weights. One reads prompts, one takes steps, and one
/// is the head. A token's arithmetic is then the same whatever shares its run.
pub(super) struct Defined {
    layers: [Program; 2],
    head: Session,
    cache: KeyValueCache,
    width: usize,
    /// The last read's hidden states; some of them, as the head takes them; and their scores.
    states: Vec<f32>,
    chosen: Vec<f32>,
    scores: Vec<f32>,
}

/// A session with room for its inputs, which [`CachedShape`] describes.
struct Program {
    session: Session,
    tokens: Vec<i64>,
    sequences: Vec<i64>,
}

impl Defined {
    pub(super) fn new(model: &Model, options: &GeneratorOptions, context: usize) -> Result<Self> {
        let (outline, sequences) = (model.defined()?.0.outline(), options.max_sequences);
        let capacity = (context * sequences).min(u32::MAX as usize - 1);
        let step_rows = sequences.max(LEAST_STEP_ROWS);
        let dtype = options.cache_type_of(model);
        let mut states = Vec::new();
        let mut compile = |tokens: usize,
                           is_step: bool,
                           beside: Option<&Session>|
         -> Result<Program> {
            let mut b = Builder::new();
            let given = CachedShape { tokens, sequences, context, capacity, dtype, is_step }
                .tokens(&mut b, true)?;
            let hidden = model.build(&mut b, Some(given), false, |it, net| it.states(net))?;
            b.output("states", hidden)?;
            let graph = b.finish()?;
            states = graph.states().map(|(name, info)| (name.into(), info.clone())).collect();
            let session = beside.map_or_else(
                || Session::new(&graph, &options.session),
                |it| it.beside(&graph, &options.session),
            )?;
            Ok(Program { session, tokens: vec![0; 3 * tokens], sequences: vec![0; 4 * sequences] })
        };
        let prompt = compile(options.chunk, false, None)?;
        let step = compile(step_rows, true, Some(&prompt.session))?;

        let (mut b, rows, width) = (Builder::new(), sequences.max(LEAST_HEAD_ROWS), outline.width);
        let (all, count) =
            (b.input("states", DType::F32, [rows, width])?, b.input("count", DType::I64, [])?);
        let chosen = b.first_rows(all, count)?;
        let scores =
            model.build(&mut b, None, false, |it, net| it.head(net, Head::Language, chosen))?;
        require!(
            b.info(scores)?.shape() == [rows, outline.vocabulary],
            "the head must score the whole vocabulary"
        );
        b.output("scores", scores)?;
        let head = prompt.session.beside(&b.finish()?, &options.session)?;
        head.load_weights()?;

        let is_whole = !head.executable().target().is_host();
        Ok(Self {
            layers: [prompt, step],
            head,
            cache: KeyValueCache::new(&states, capacity, context, is_whole)?,
            width,
            states: vec![0.0; options.chunk.max(step_rows) * width],
            chosen: vec![0.0; rows * width],
            scores: vec![0.0; rows * outline.vocabulary],
        })
    }
}

impl Decoder for Defined {
    fn read(&mut self, feeds: &[Feed<'_>], is_step: bool) -> Result<()> {
        self.cache
            .reserve(&Vec::from_iter(feeds.iter().map(|it| (it.sequence, it.tokens.len()))))?;
        let Program { session, tokens, sequences } = &mut self.layers[usize::from(is_step)];
        let (room, most_sequences, mut count) = (tokens.len() / 3, sequences.len() / 4, 0);
        sequences.fill(0);
        for (number, Feed { sequence, tokens: ids, new }) in feeds.iter().enumerate() {
            let start = self.cache.start(*sequence);
            for (row, value) in [count, new.len(), start, new.end].into_iter().enumerate() {
                sequences[row * most_sequences + number] = value as i64;
            }
            for position in new.clone() {
                for (row, value) in
                    [ids[position] as usize, position, start + position].into_iter().enumerate()
                {
                    tokens[row * room + count] = value as i64;
                }
                count += 1;
            }
        }
        let counts = [count as i64, self.cache.rows() as i64];
        let mut run = session.bind();
        run.input("tokens", tokens)?.input("sequences", sequences)?.input("counts", &counts)?;
        for (name, tensor) in &mut self.cache.tensors {
            match tensor.dtype() {
                DType::F16 => run.state(name, tensor.as_mut_slice::<f16>()?),
                DType::BF16 => run.state(name, tensor.as_mut_slice::<bf16>()?),
                _ => run.state(name, tensor.as_mut_slice::<f32>()?),
            }?;
        }
        Ok(run.output("states", &mut self.states[..room * self.width])?.run()?)
    }

    fn score(
        &mut self,
        rows: &[usize],
        visit: &mut dyn FnMut(usize, &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let (width, room) = (self.width, self.chosen.len() / self.width);
        for (batch, rows) in rows.chunks(room).enumerate() {
            for (chosen, row) in self.chosen.chunks_exact_mut(width).zip(rows) {
                chosen.copy_from_slice(&self.states[row * width..][..width]);
            }
            let count = [rows.len() as i64];
            self.head
                .bind()
                .input("states", &self.chosen)?
                .input("count", &count)?
                .output("scores", &mut self.scores)?
                .run()?;
            let words = self.scores.len() / room;
            let each = self.scores.chunks_exact_mut(words).take(rows.len());
            each.zip(batch * room..).try_for_each(|(scores, place)| visit(place, scores))?;
        }
        Ok(())
    }

    fn rewind(&mut self, sequence: SequenceId, len: usize) -> usize {
        if len == 0 {
            self.cache.release(sequence);
        }
        len
    }
}
