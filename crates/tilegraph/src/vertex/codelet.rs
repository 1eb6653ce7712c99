//! The interface that a tile's code presents.

use std::any::Any;
use std::borrow::Cow;
use std::fmt::Debug;

use kernels::DType;

use crate::{Target, Tensor, Vertex};

/// A vertex notes in one word which fields it has lent for writing.
pub(crate) const MAX_FIELDS: usize = 128;

/// Why a codelet or a stream's callback failed. Any error converts to it with `?`, and so does a
/// string with `.into()`.
pub type CodeletError = Box<dyn std::error::Error + Send + Sync>;

/// Code that runs on one tile. A vertex is a codelet whose fields are connected to tensors.
///
/// The operation libraries use this same trait. A codelet is plain data, an operation and its
/// parameters, and many vertices share one. An error or a panic in [`run`](Self::run) fails that
/// run of the program and nothing else.
///
/// ```
/// use std::sync::Arc;
/// use tilegraph::{Codelet, CodeletError, DType, Engine, Field, Graph, Target, Vertex};
///
/// #[derive(Debug)]
/// struct Scale(f32);
///
/// impl Codelet for Scale {
///     fn fields(&self) -> Vec<Field> {
///         vec![Field::input("x", DType::F32), Field::output("y", DType::F32)]
///     }
///
///     fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
///         let (x, y) = (vertex.read::<f32>(0)?, vertex.write::<f32>(1)?);
///         y.iter_mut().zip(x).for_each(|(y, x)| *y = self.0 * x);
///         Ok(())
///     }
/// }
///
/// let mut graph = Graph::new(Target::mk2());
/// let x = graph.add_constant([2, 2], &[1.0f32, 2.0, 3.0, 4.0], "x")?.transpose()?;
/// let y = graph.add_mapped_variable(DType::F32, [2, 2], "y")?;
/// let (mut set, triple) = (graph.compute_set("triple"), Arc::new(Scale(3.0)));
/// for row in 0..2 {
///     set.add_vertex(row, &triple, &[&x.index(0, row)?, &y.index(0, row)?])?;
/// }
/// let result = graph.host_read(&y, "y")?;
/// let mut engine = Engine::new(&graph.compile(set)?)?;
/// engine.run()?;
/// assert_eq!(engine.read::<f32>(&result)?, [3.0, 9.0, 6.0, 12.0]);
/// # Ok::<(), tilegraph::Error>(())
/// ```
pub trait Codelet: Any + Debug + Send + Sync {
    /// The fields, in the order in which tensors are connected and [`Vertex`] numbers them.
    fn fields(&self) -> Vec<Field>;

    /// Does the work of one vertex. It should write all of each output field, and not allocate.
    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError>;

    /// The name in errors and profiles. The default is the name of the type.
    fn name(&self) -> &str {
        let path = std::any::type_name::<Self>();
        let path = path.split('<').next().unwrap_or(path);
        path.rsplit("::").next().unwrap_or(path)
    }

    /// The bytes of [`Vertex::scratch`] that a vertex needs. The default is none.
    fn scratch_bytes(&self, _vertex: &VertexInfo<'_>) -> usize {
        0
    }

    /// An estimate of a vertex's cycles on the target's tile, at full capacity. The profile adds
    /// up a tile's vertices, so count tile cycles with the work shared among the workers. It also
    /// tells the engine whether a step is worth sharing among threads. The default is one for each
    /// element.
    fn cycles(&self, vertex: &VertexInfo<'_>) -> u64 {
        (0..vertex.fields()).fold(0, |sum, field| sum.saturating_add(vertex.len(field) as u64))
    }

    /// The multiply-accumulates of the products that a vertex stands for, and the type of their
    /// operands. A profile sets them against the target's peak. The default is none.
    fn products(&self, _vertex: &VertexInfo<'_>) -> Option<(u64, DType)> {
        None
    }
}

/// What a codelet does with a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    In,
    Out,
    InOut,
}

/// One operand of a [`Codelet`].
///
/// Any view can be connected to a field. If the view is not in the form that the field asks for,
/// the engine gathers it before the vertex runs and scatters it afterwards.
#[derive(Clone, Debug)]
#[must_use]
pub struct Field {
    pub(crate) name: Cow<'static, str>,
    pub(crate) dtype: DType,
    pub(crate) access: Access,
    pub(crate) contiguous: bool,
}

impl Field {
    /// A contiguous field that is only read.
    pub fn input(name: impl Into<Cow<'static, str>>, dtype: DType) -> Self {
        Self { name: name.into(), dtype, access: Access::In, contiguous: true }
    }

    /// A contiguous field that is wholly written. Its old values are unspecified.
    pub fn output(name: impl Into<Cow<'static, str>>, dtype: DType) -> Self {
        Self { access: Access::Out, ..Self::input(name, dtype) }
    }

    /// A contiguous field whose old values matter: it is updated, or only partly written.
    pub fn in_out(name: impl Into<Cow<'static, str>>, dtype: DType) -> Self {
        Self { access: Access::InOut, ..Self::input(name, dtype) }
    }

    /// The same field for a codelet that follows any strides, so that a view with one stride for
    /// each dimension needs no gather. Reach it with [`Vertex::view`] or [`Vertex::view_mut`].
    pub fn strided(self) -> Self {
        Self { contiguous: false, ..self }
    }
}

/// What is known of a vertex before it runs.
#[derive(Clone, Copy, Debug)]
pub struct VertexInfo<'a> {
    pub(crate) target: &'a Target,
    pub(crate) tensors: &'a [&'a Tensor],
    pub(crate) args: &'a [i64],
}

impl<'a> VertexInfo<'a> {
    /// The machine that the vertex is planned for.
    pub fn target(&self) -> &'a Target {
        self.target
    }

    /// The number of fields.
    pub fn fields(&self) -> usize {
        self.tensors.len()
    }

    /// A field's shape at full capacity. A field that does not exist has shape `[0]`.
    pub fn shape(&self, field: usize) -> &'a [usize] {
        self.tensors.get(field).map_or(&[0], |tensor| tensor.shape())
    }

    /// A field's number of elements at full capacity.
    pub fn len(&self, field: usize) -> usize {
        self.shape(field).iter().product()
    }

    /// The integers given to [`ComputeSet::add_vertex_with`](crate::ComputeSet::add_vertex_with).
    pub fn args(&self) -> &'a [i64] {
        self.args
    }
}
