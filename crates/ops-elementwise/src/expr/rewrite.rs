//! Changing an expression, for the products that do part of their epilogues themselves.

use std::sync::Arc;

use foldhash::HashMap;
use kernels::BinaryOp;

use super::{Expr, Kind, Node};

impl Expr {
    /// Whether this is input `index` and nothing more.
    #[doc(hidden)] // For `ops-matmul`.
    pub fn is_input(&self, index: usize) -> bool {
        self.as_input() == Some(index)
    }

    /// The same with `first` in place of input 0.
    #[doc(hidden)] // For `ops-sparse`.
    pub fn after(&self, first: &Expr) -> Self {
        self.rewritten(&mut |part| part.is_input(0).then(|| first.clone()))
    }

    /// If input 0 is only ever added to one other input, that input, and the expression in which
    /// input 0 stands for their sum.
    #[doc(hidden)] // For `ops-matmul` and `ops-sparse`.
    pub fn without_first_addition(&self) -> Option<(usize, Self)> {
        let (mut addend, mut has_other_use) = (None, false);
        let rest = self.rewritten(&mut |part| {
            has_other_use |= part.is_input(0);
            let (Kind::Binary(BinaryOp::Add), [x, y]) = (part.0.kind, &part.0.args[..]) else {
                return None;
            };
            let ((0, other @ 1..) | (other @ 1.., 0)) = (x.as_input()?, y.as_input()?) else {
                return None;
            };
            has_other_use |= *addend.get_or_insert(other) != other;
            Some(Self::input(0))
        });
        addend.filter(|_| !has_other_use).map(|addend| (addend, rest))
    }

    fn as_input(&self) -> Option<usize> {
        if let Kind::Input(index) = self.0.kind { Some(index) } else { None }
    }

    /// Offers each part to `replace`, from the top down, and looks no further into one that it takes.
    /// A replacement must have a type of its own, as an input has.
    fn rewritten(&self, replace: &mut dyn FnMut(&Expr) -> Option<Expr>) -> Self {
        let key = |expr: &Expr| Arc::as_ptr(&expr.0);
        let mut done = HashMap::<*const Node, Expr>::default();
        // An explicit stack, since an expression made in a loop can be very deep.
        let mut pending = vec![(self, false)];
        while let Some((part, has_arguments)) = pending.pop() {
            let Node { kind, ref args, default_type } = *part.0;
            let result = match has_arguments {
                true => {
                    let args = args.iter().map(|arg| done[&key(arg)].clone()).collect();
                    Some(Self(Arc::new(Node { kind, args, default_type })))
                }
                false if done.contains_key(&key(part)) => continue,
                false => replace(part),
            };
            if let Some(result) = result {
                done.insert(key(part), result);
            } else {
                pending.push((part, true));
                pending.extend(args.iter().map(|arg| (arg, false)));
            }
        }
        done[&key(self)].clone()
    }
}

#[cfg(test)]
mod tests {
    use super::Expr;

    #[test]
    fn an_addition_comes_off_only_if_nothing_else_reads_the_first_input() {
        let [x, y, z] = [0, 1, 2].map(Expr::input);
        let split = |expr: Expr| expr.without_first_addition().map(|it| format!("{it:?}"));
        assert_eq!(
            split((&y + &x) * (&x + &y) + &z).unwrap(),
            "(1, add(mul(input0, input0), input2))"
        );
        for whole in [&x + &x, (&x + &y) * &x, (&x + &y) * (&x + &z), &x - &y, &y + &z, &x + 1.0] {
            assert_eq!(split(whole), None);
        }
    }

    #[test]
    fn a_deep_expression_is_rewritten() {
        let deep = (0..100_000).fold(Expr::input(0) + Expr::input(1), |x, _| &x * &x);
        assert_eq!(deep.without_first_addition().map(|it| it.0), Some(1));
    }
}
