//! What an operator tells the compiler.

use std::any::Any;
use std::fmt::Debug;

use formats::Array;
use ops_elementwise::Expr;
use tilegraph::{DType, Tensor};

use crate::onnx::{Wire, Writer};
use crate::{Backward, Builder, Error, Lowering, Result, Size, ValueInfo};

/// An operator: a pure function of tensors, with its parameters. The built-in ones use this trait.
///
/// Derive `Debug`. That text is how the operator prints.
///
/// An element-wise operator needs only its [`formula`](Self::formula). Any other needs
/// [`infer`](Self::infer) and [`lower`](Self::lower). The example `own_operator` has one of each.
///
/// ```
/// use ir::{Backward, Builder, DType, Expr, Op, Result};
///
/// #[derive(Debug)]
/// struct Cube;
///
/// impl Op for Cube {
///     fn formula(&self, x: &[Expr], _: &[DType]) -> Option<Expr> {
///         Some(x.first()?.square() * &x[0])
///     }
///
///     fn grad(&self, b: &mut Builder, cx: &mut Backward) -> Result<()> {
///         let square = b.mul(cx.input(0)?, cx.input(0)?)?;
///         let slope = b.scale(square, 3.0)?;
///         cx.set(0, b.mul(slope, cx.grad()?)?)
///     }
/// }
///
/// let mut b = Builder::new();
/// let x = b.input("x", DType::F32, [4])?;
/// let y = b.apply_one(Cube, &[x])?;
/// assert_eq!(b.info(y)?.shape(), [4]);
/// # Ok::<(), ir::Error>(())
/// ```
pub trait Op: Any + Debug + Send + Sync {
    /// The name in messages and profiles. By default it is the type's.
    fn name(&self) -> &str {
        let path = std::any::type_name::<Self>();
        let path = path.split('<').next().unwrap_or(path);
        path.rsplit("::").next().unwrap_or(path)
    }

    /// Whether two operators of this type with the same `Debug` text are the same function, so that
    /// their nodes may be merged or share code. That is false if the text leaves anything out, as
    /// that of an [`Array`] or of [`Data`](crate::Data) does.
    ///
    /// By default it holds for the built-in operators, and for a type with no fields.
    fn is_identified_by_text(&self) -> bool {
        let is_built_in =
            std::any::type_name::<Self>().starts_with(concat!(env!("CARGO_CRATE_NAME"), "::"));
        is_built_in || size_of_val(self) == 0
    }

    /// The type and shape of each output, or why these inputs do not suit.
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        crate::graph::formula::infer(numbered_formula(self, inputs), inputs)
    }

    /// Adds the operator's work to a `tilegraph` program, and sets each output.
    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        crate::graph::formula::lower(cx)
    }

    /// Adds the nodes that turn the gradients of the outputs into those of the inputs.
    fn grad(&self, _builder: &mut Builder, _cx: &mut Backward) -> Result<()> {
        Err(Error::NoGradient)
    }

    /// For an element-wise operator, its one output in terms of its inputs, which have these types
    /// and broadcast together. Such an operator is fused, folded and run in place for you.
    fn formula(&self, _inputs: &[Expr], _types: &[DType]) -> Option<Expr> {
        None
    }

    /// Which outputs may share memory with which inputs. An operator with a
    /// [`formula`](Self::formula) need not say that it may overwrite them.
    fn aliasing(&self) -> Aliasing {
        Aliasing::None
    }

    /// For [`Aliasing::View`], in place of [`lower`](Self::lower): the view of the inputs.
    fn view(&self, _graph: &mut tilegraph::Graph, _inputs: &[Tensor]) -> Result<Tensor> {
        Err(Error::invalid("it says that it is a view, so it must implement `Op::view`"))
    }

    /// For a view that shows each element once: the inputs whose view would be `output`. It lets a
    /// weight be laid out for the operator that uses the view.
    fn invert_view(&self, _output: &Tensor, _inputs: &[&ValueInfo]) -> Result<Option<Vec<Tensor>>> {
        Ok(None)
    }

    /// A quick way to find the one output for constant inputs, with the bits that running would
    /// give. Without it, constants are folded by compiling and running the node.
    fn evaluate(&self, _inputs: &[&Array], _output: &ValueInfo) -> Result<Option<Array>> {
        Ok(None)
    }

    /// Whether it takes FP8 and 4-bit elements, although it is neither a view nor a formula.
    #[doc(hidden)]
    fn takes_stored_types(&self) -> bool {
        false
    }

    /// For an operator that updates a weight: a new tensor in the layout that it likes that weight in.
    #[doc(hidden)]
    fn lay_out(
        &self,
        _graph: &mut tilegraph::Graph,
        _inputs: &[&ValueInfo],
        _memory_proportion: f64,
        _name: &str,
    ) -> Option<Result<Tensor>> {
        None
    }

    /// The sizes among its parameters that may vary although the shapes of its outputs do not.
    #[doc(hidden)]
    fn sizes(&self) -> &[Size] {
        &[]
    }

    /// Writes the operator as ONNX nodes, for [`Graph::save_onnx`](crate::Graph::save_onnx), and
    /// returns its outputs. Those at the end may be left off; using one is then an error.
    fn export(&self, _writer: &mut Writer<'_>) -> Result<Vec<Wire>> {
        Err(Error::NoExport)
    }
}

impl dyn Op {
    /// The formula over inputs numbered from 0.
    pub(crate) fn formula_of(&self, inputs: &[&ValueInfo]) -> Option<Expr> {
        numbered_formula(self, inputs)
    }
}

fn numbered_formula(op: &(impl Op + ?Sized), inputs: &[&ValueInfo]) -> Option<Expr> {
    let types = Vec::from_iter(inputs.iter().map(|input| input.dtype()));
    op.formula(&Vec::from_iter((0..inputs.len()).map(Expr::input)), &types)
}

/// How an operator's outputs share memory with its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aliasing {
    /// They never do.
    None,
    /// The one output shows elements of the inputs, and costs nothing.
    View,
    /// The first output may be written over this input, if nothing needs that afterwards. Its
    /// [destination](Lowering::destination) is then the input's tensor.
    MayOverwrite(usize),
    /// This many leading inputs are weights that the operator changes. As many leading outputs are
    /// their new values, in the same memory. Whatever reads an old value runs first.
    Updates(usize),
}

/// The inputs of an operator that takes exactly `N`.
pub(crate) fn exactly<T: Copy, const N: usize>(inputs: &[T]) -> Result<[T; N]> {
    let wrong = |_| Error::invalid(format_args!("it takes {N} inputs, not {}", inputs.len()));
    inputs.try_into().map_err(wrong)
}
