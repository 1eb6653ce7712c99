//! A model as an ordinary graph: on a padded batch, or as a decoder's prompt and step.

use ir::{Array, BinaryOp, Builder, DType, Graph, Runner, RunnerOptions, Size, Value, ValueInfo};

use crate::error::require;
use crate::network::{Cache, Network, Sequences, Shared, Tokens};
use crate::{Architecture, Error, Head, Model, Outline, Result};

const INPUTS: [&str; 4] = ["input_ids", "attention_mask", "token_type_ids", "position_ids"];

impl Model {
    /// A runner of batches of any shape, which takes and gives what transformers does.
    ///
    /// The inputs are integers of `[batch, sequence]`: `input_ids`, and if they are wanted `attention_mask`,
    /// `token_type_ids` and a decoder's `position_ids`. The outputs are `logits`, if the model has a
    /// [head](Self::head), and `last_hidden_state`.
    pub fn runner(&self, options: &RunnerOptions) -> Result<Runner> {
        let model = self.clone();
        self.defined()?;
        Ok(Runner::from_fn(
            move |inputs| model.padded(inputs, false).map_err(ir::Error::other),
            options,
        )?)
    }

    /// The inputs that a [runner](Self::runner) takes, of which it needs the first.
    #[doc(hidden)] // For the command line.
    pub fn input_names(&self) -> [&'static str; 3] {
        [
            INPUTS[0],
            INPUTS[1],
            INPUTS[2 + usize::from(self.outline().is_some_and(|it| it.is_decoder))],
        ]
    }

    /// The graph that a [runner](Self::runner) would run on a batch of this shape, to profile or to export.
    ///
    /// ```no_run
    /// use models::ir::{Session, SessionOptions, Target};
    /// use models::{LoadOptions, Model};
    ///
    /// let model = Model::load_with("google-bert/bert-base-uncased", &LoadOptions::new().without_weights(true))?;
    /// let session = Session::new(&model.graph(1, 128)?, &SessionOptions::new().target(Target::mk2()))?;
    /// println!("{}", session.profile());
    /// # Ok::<(), models::Error>(())
    /// ```
    pub fn graph(&self, batch: usize, sequence: usize) -> Result<Graph> {
        self.fixed(batch, sequence, false)
    }

    /// The same, with weights of 16 bits widened to `f32`, as a [`Trainer`](ir::Trainer) wants them.
    pub fn graph_to_train(&self, batch: usize, sequence: usize) -> Result<Graph> {
        self.fixed(batch, sequence, true)
    }

    /// A decoder's two graphs, for a profile. The first reads `batch` prompts of `context` tokens into a cache
    /// of this type. The second takes one token for each, and attends to that many. Each gives the next logits.
    pub fn generation_graphs(
        &self,
        batch: usize,
        context: usize,
        cache: DType,
    ) -> Result<[Graph; 2]> {
        let (architecture, _) = self.defined()?;
        self.check_generates()?;
        check_length(architecture.outline(), &context.into())?;
        let capacity = batch.checked_mul(context).filter(|&it| it > 0 && it <= u32::MAX as usize);
        let capacity = capacity.ok_or_else(|| {
            Error::invalid(format_args!(
                "{batch} sequences of {context} tokens are none, or too many"
            ))
        })?;
        let [prompt, step] = [context, 1].map(|each| -> Result<Graph> {
            let shape = CachedShape {
                tokens: batch * each,
                sequences: batch,
                context,
                capacity,
                dtype: cache,
                is_step: each == 1,
            };
            let mut b = Builder::new();
            let tokens = shape.tokens(&mut b, false)?;
            let states = self.build(&mut b, Some(tokens), false, |it, net| it.states(net))?;
            let lasts = Array::from_vec(
                &[batch],
                Vec::from_iter((1..=batch).map(|it| (it * each - 1) as i64)),
            )?;
            let states = b.constant(lasts).and_then(|lasts| b.gather(states, lasts, 0))?;
            let logits =
                self.build(&mut b, None, false, |it, net| it.head(net, Head::Language, states))?;
            b.output("logits", logits)?;
            Ok(b.finish()?)
        });
        Ok([prompt?, step?])
    }

    /// Runs `add` on a network of this model's weights.
    pub(crate) fn build<T>(
        &self,
        b: &mut Builder,
        tokens: Option<Tokens>,
        widens: bool,
        add: impl FnOnce(&dyn Architecture, &mut Network<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut shared = Shared { tokens, widens, ..Shared::of(self)? };
        add(self.defined()?.0, &mut Network::new(b, &mut shared))
    }

    /// An error unless every tensor of any adapter has a place in the model.
    pub(crate) fn check_adapter(&self) -> Result<()> {
        let Some(adapter) = self.adapter() else { return Ok(()) };
        require!(
            self.onnx().is_none(),
            "an ONNX file cannot take an adapter; give the model's own folder"
        );
        let graph = self.graph(1, 1)?;
        adapter.weights.tensors().find(|it| graph.value(it.name()).is_err()).map_or(
            Ok(()),
            |unused| {
                let problem = format!(
                    "of `{}` has no place in `{}`; check that the adapter is for it",
                    adapter.folder.name(),
                    self.name()
                );
                Err(Error::Tensor { name: unused.name().into(), problem })
            },
        )
    }

    pub(crate) fn check_generates(&self) -> Result<()> {
        require!(
            self.outline().is_none_or(|it| it.is_decoder),
            "`{}` is an encoder, which cannot generate; it can embed, or classify if it has that head",
            self.name()
        );
        require!(
            matches!(self.head()?, None | Some(Head::Language)),
            "`{}` has a head that classifies, and so cannot generate",
            self.name()
        );
        Ok(())
    }

    fn fixed(&self, batch: usize, sequence: usize, widens: bool) -> Result<Graph> {
        let count = if self.defined()?.0.outline().has_token_types { 3 } else { 2 };
        let info = ValueInfo::new(DType::I64, [batch, sequence]);
        self.padded(
            &Vec::from_iter(INPUTS[..count].iter().map(|&name| (name, info.clone()))),
            widens,
        )
    }

    fn padded(&self, given: &[(&str, ValueInfo)], widens: bool) -> Result<Graph> {
        let (mut b, outline) = (Builder::new(), self.defined()?.0.outline());
        let known = self.input_names();
        let ids = given
            .iter()
            .find(|it| it.0 == INPUTS[0])
            .ok_or_else(|| Error::invalid("the input `input_ids` is missing"))?;
        let Ok(sizes @ [_, _]) = <[Size; 2]>::try_from(ids.1.sizes()) else {
            return Err(Error::invalid(format_args!(
                "`input_ids` must be [batch, sequence], not {}",
                ids.1
            )));
        };
        check_length(outline, &sizes[1])?;
        require!(!sizes[0].is_at_most(0) && !sizes[1].is_at_most(0), "`input_ids` is empty");
        let mut inputs = [None; 4];
        for (name, info) in given {
            require!(
                known.contains(name),
                "there is no input `{name}`; choose from `{}`",
                known.join("`, `")
            );
            let is_whole = info.dtype().is_integer() || *name == INPUTS[1];
            require!(
                is_whole
                    && info.rank() == 2
                    && info.sizes().iter().zip(&sizes).all(|it| it.0.equals(it.1)),
                "the input `{name}` must be integers of [batch, sequence], as `input_ids` is {}, but is {info}",
                ids.1
            );
            let input = b.input_like(name, info).and_then(|it| b.cast(it, DType::I64))?;
            inputs[INPUTS.iter().position(|it| it == name).unwrap_or(0)] = Some(input);
        }
        let places = b.range(&sizes[1]).and_then(|it| b.expand(it, sizes.clone()))?;
        let rows = &sizes[0] * &sizes[1];
        let [ids, types, positions] = [inputs[0], inputs[2], inputs[3].or(Some(places))]
            .map(|it| it.map(|it| b.reshape_to(it, [rows.clone()])).transpose());
        let mask = inputs[1].map(|mask| additive(&mut b, mask, &sizes)).transpose()?;
        let (ids, positions) = ids?.zip(positions?).expect("both were made above");
        let sequences = Sequences::Padded { sizes: sizes.clone(), mask };
        let tokens = Tokens { ids, positions, types: types?, sequences, longest: sizes[1].clone() };
        let states = self.build(&mut b, Some(tokens), widens, |it, net| it.states(net))?;
        let by_sequence = |b: &mut Builder, x: Value| {
            b.reshape_to(x, [&sizes[..], &b.info(x)?.sizes()[1..]].concat())
        };
        if let Some(head) = self.head()? {
            let is_pooled = matches!(head, Head::Sequence(_));
            let rows = match (is_pooled, outline.is_decoder) {
                (false, _) => states,
                (true, false) => {
                    let firsts = by_sequence(&mut b, states).and_then(|it| b.slice(it, 1, 0..1))?;
                    b.reshape_to(firsts, [sizes[0].clone(), outline.width.into()])?
                }
                (true, true) => {
                    let (count, length) = (b.range(&sizes[0])?, b.size_value(&sizes[1])?);
                    let seen = inputs[1].map_or(Ok(places), |mask| b.mul(places, mask))?;
                    let (starts, lasts) =
                        (b.mul(count, length)?, b.reduce(ir::ReduceOp::Max, seen, [1])?);
                    b.add(starts, lasts).and_then(|rows| b.gather(states, rows, 0))?
                }
            };
            let logits = self.build(&mut b, None, widens, |it, net| it.head(net, head, rows))?;
            let logits = if is_pooled { logits } else { by_sequence(&mut b, logits)? };
            b.output("logits", logits)?;
        }
        by_sequence(&mut b, states).and_then(|states| b.output("last_hidden_state", states))?;
        Ok(b.finish()?)
    }
}

fn check_length(outline: Outline, length: &Size) -> Result<()> {
    match length.is_at_most(outline.context) {
        true => Ok(()),
        false => {
            Err(Error::TooLong { what: "sequence", tokens: length.pin(), context: outline.context })
        }
    }
}

/// What hides the keys at which `mask` is 0.
fn additive(b: &mut Builder, mask: Value, [batch, length]: &[Size; 2]) -> ir::Result<Value> {
    let (zero, shown, hidden) = (
        b.scalar(DType::I64, 0)?,
        b.scalar(DType::F32, 0)?,
        b.scalar(DType::F32, f32::NEG_INFINITY)?,
    );
    let mask = b
        .binary(BinaryOp::Equal, mask, zero)
        .and_then(|is_padding| b.select(is_padding, hidden, shown))?;
    b.reshape_to(mask, [batch.clone(), 1.into(), 1.into(), length.clone()])
}

/// The room in a decoder's graph. Its inputs are these, all of `i64`, and then its states:
///
/// | input | rows | each row |
/// |---|---|---|
/// | `tokens` | 3 | the ids, the positions, and the rows of the cache |
/// | `sequences` | 4 | the offsets and the lengths of the new tokens, and of the keys |
/// | `counts` | 2 | the tokens in use, and the rows of the cache that are lent |
pub(crate) struct CachedShape {
    pub(crate) tokens: usize,
    pub(crate) sequences: usize,
    pub(crate) context: usize,
    pub(crate) capacity: usize,
    pub(crate) dtype: DType,
    pub(crate) is_step: bool,
}

impl CachedShape {
    /// Adds the inputs. Unless it `varies`, every token is in use and a prompt is its sequence's first.
    pub(crate) fn tokens(&self, b: &mut Builder, varies: bool) -> Result<Tokens> {
        require!(
            matches!(self.dtype, DType::F32 | DType::F16 | DType::BF16),
            "the cache's type is {}, but must be f32, f16 or bf16",
            self.dtype
        );
        let [count, lent] = rows_of(b, "counts", 1)?;
        let [ids, positions, rows] = rows_of(b, "tokens", self.tokens)?
            .map(|it| if varies { b.first_rows(it, count) } else { Ok(it) });
        let [offsets, lengths, key_offsets, key_lengths] = rows_of(b, "sequences", self.sequences)?;
        let &Self { dtype, capacity, is_step, .. } = self;
        let spans = (varies || is_step).then_some([key_offsets, key_lengths]);
        let cache = Some(Cache { dtype, capacity, lent, rows: rows?, spans, is_step });
        let sequences = Sequences::Packed { offsets, lengths, cache };
        Ok(Tokens {
            ids: ids?,
            positions: positions?,
            types: None,
            sequences,
            longest: self.context.into(),
        })
    }
}

fn rows_of<const N: usize>(b: &mut Builder, name: &str, len: usize) -> ir::Result<[Value; N]> {
    let mut rows = [b.input(name, DType::I64, [N, len])?; N];
    for (number, row) in rows.iter_mut().enumerate() {
        *row = b.slice(*row, 0, number..number + 1).and_then(|it| b.reshape(it, [len]))?;
    }
    Ok(rows)
}
