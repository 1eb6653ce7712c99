//! GELU and SiLU. Each is a polynomial in `x` and in one function of a polynomial in `x`, so the
//! arithmetic is multiplied out, and its order and grouping do not matter.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use ops_elementwise::{BinaryOp, UnaryOp};
use tilegraph::DType;

use super::Facts;
use crate::ops::elementwise::{Binary, Gated, Unary};
use crate::{Builder, Graph, Result, Value};

/// The most arithmetic nodes on a path through either polynomial.
const MAX_DEPTH: usize = 5;

const LINEAR: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const CUBIC: f64 = LINEAR * 0.044715;

/// `activation(x) = x * (outer[0] + outer[1] * function(inner[0] * x + inner[1] * x³))`.
struct Form {
    activation: UnaryOp,
    function: UnaryOp,
    inner: [f64; 2],
    outer: [f64; 2],
}

const FORMS: [Form; 4] = {
    use UnaryOp::{Erf, GeluErf, GeluTanh, Sigmoid, Swish, Tanh};
    const fn form(activation: UnaryOp, function: UnaryOp, inner: [f64; 2], at_zero: f64) -> Form {
        Form { activation, function, inner, outer: [at_zero, 1.0 - at_zero] }
    }
    [
        form(GeluErf, Erf, [FRAC_1_SQRT_2, 0.0], 0.5),
        form(GeluTanh, Tanh, [LINEAR, CUBIC], 0.5),
        form(GeluTanh, Sigmoid, [2.0 * LINEAR, 2.0 * CUBIC], 0.0),
        form(Swish, Sigmoid, [1.0, 0.0], 0.0),
    ]
};

pub(super) fn replace(b: &mut Builder, facts: &mut Facts, y: Value) -> Result<Option<Value>> {
    let graph = b.graph();
    if graph.made_by::<Binary>(y).is_none() {
        return Ok(None);
    }
    let is_function =
        |value| FORMS.iter().any(|form| graph.unary_of(form.function, value).is_some());
    let mut found = None;
    search(graph, y, MAX_DEPTH, &mut |t| {
        is_function(t) && {
            found = form_around(graph, y, t);
            found.is_some()
        }
    });
    let found = found.filter(|&(_, x)| facts.is_private(graph, y, &[x]));
    found.map(|(activation, x)| b.apply_one(Gated(activation), &[x])).transpose()
}

/// The activation that gives `y` by way of the function value `t`, and its operand.
fn form_around(graph: &Graph, y: Value, t: Value) -> Option<(UnaryOp, Value)> {
    let (&Unary(function), &[argument]) = graph.made_by(t)? else { return None };
    // Constants are given to a few digits, and then rounded to the type.
    let tolerance = match graph[y].info.dtype() {
        DType::BF16 => 1.6e-2,
        DType::F16 => 2e-3,
        DType::F32 => 1e-6,
        _ => 1e-14,
    };
    let mut found = None;
    search(graph, argument, MAX_DEPTH, &mut |x| {
        let expand = |value| Polynomial::of(graph, value, [x, t], MAX_DEPTH);
        let Some((inner, outer)) = expand(argument).and_then(|inner| Some((inner, expand(y)?)))
        else {
            return false;
        };
        let fits = |form: &&Form| {
            let ([linear, cubic], [plain, gated]) = (form.inner, form.outer);
            form.function == function
                && graph.are_alike(x, y)
                && inner.is_near([[0.0, linear, 0.0, cubic], [0.0; 4]], tolerance)
                && outer.is_near([[0.0, plain, 0.0, 0.0], [0.0, gated, 0.0, 0.0]], tolerance)
        };
        found = FORMS.iter().find(fits).map(|form| (form.activation, x));
        found.is_some()
    });
    found
}

/// Visits `value` and what arithmetic makes it from, until `visit` gives true.
fn search(graph: &Graph, value: Value, depth: usize, visit: &mut dyn FnMut(Value) -> bool) -> bool {
    let operands = match (graph.made_by::<Binary>(value), graph.made_by::<Unary>(value)) {
        (Some((_, operands)), _) | (_, Some((Unary(UnaryOp::Square | UnaryOp::Neg), operands))) => {
            operands
        }
        _ => &[],
    };
    visit(value) || depth > 0 && operands.iter().any(|&x| search(graph, x, depth - 1, visit))
}

/// The coefficients of `tⁱ xʲ`.
#[derive(Clone, Copy, Default)]
struct Polynomial([[f64; 4]; 2]);

impl Polynomial {
    fn of(
        graph: &Graph,
        value: Value,
        variables @ [x, t]: [Value; 2],
        depth: usize,
    ) -> Option<Self> {
        if value == x || value == t {
            return Some(Self::term(1.0, usize::from(value == t), usize::from(value == x)));
        }
        if let Some(number) = graph.number(value) {
            return Some(Self::constant(number));
        }
        let expand = |value| Self::of(graph, value, variables, depth.checked_sub(1)?);
        match (graph.made_by(value), graph.made_by(value)) {
            (Some((Unary(UnaryOp::Square), &[x])), _) => expand(x).and_then(|x| x.times(x)),
            (Some((Unary(UnaryOp::Neg), &[x])), _) => expand(x)?.times(Self::constant(-1.0)),
            (_, Some((&Binary(op), &[left, right]))) => {
                let left = expand(left)?;
                match op {
                    BinaryOp::Add => Some(left.plus(expand(right)?, 1.0)),
                    BinaryOp::Sub => Some(left.plus(expand(right)?, -1.0)),
                    BinaryOp::Mul => left.times(expand(right)?),
                    BinaryOp::Div => left.times(Self::constant(graph.number(right)?.recip())),
                    BinaryOp::Pow => match graph.number(right)? {
                        2.0 => left.times(left),
                        3.0 => left.times(left)?.times(left),
                        _ => None,
                    },
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn constant(number: f64) -> Self {
        Self::term(number, 0, 0)
    }

    fn term(coefficient: f64, t_power: usize, x_power: usize) -> Self {
        let mut term = Self::default();
        term.0[t_power][x_power] = coefficient;
        term
    }

    /// Each coefficient other than zero, with its powers of `t` and `x`.
    fn terms(self) -> impl Iterator<Item = (f64, usize, usize)> {
        let all = (0..2).flat_map(move |i| (0..4).map(move |j| (self.0[i][j], i, j)));
        all.filter(|term| term.0 != 0.0)
    }

    fn plus(mut self, other: Self, factor: f64) -> Self {
        other.terms().for_each(|(coefficient, i, j)| self.0[i][j] += factor * coefficient);
        self
    }

    /// Nothing if a power would be too high.
    fn times(self, other: Self) -> Option<Self> {
        let mut product = Self::default();
        for (left, i, j) in self.terms() {
            for (right, k, l) in other.terms() {
                *product.0.get_mut(i + k)?.get_mut(j + l)? += left * right;
            }
        }
        Some(product)
    }

    fn is_near(self, wanted: [[f64; 4]; 2], tolerance: f64) -> bool {
        let mut pairs = self.0.as_flattened().iter().zip(wanted.as_flattened());
        pairs.all(|(found, wanted)| (found - wanted).abs() <= tolerance * wanted.abs())
    }
}
