//! Codelets whose results show any wrong input, and the oracle's copy of them.

use std::fmt;
use std::sync::Arc;

use tilegraph::{
    Codelet, CodeletError, ComputeSet, DType, Field, MAX_RANK, Result, Tensor, Vertex, VertexInfo,
};

use crate::random::Rng;
use crate::world::View;

pub(crate) type Memory = Vec<Vec<i32>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    In,
    Out,
    InOut,
    /// An in-out field whose old values are not looked at.
    Overwritten,
}

/// Sets each written position to a hash of its number and of everything read.
#[derive(Clone, Debug)]
pub(crate) struct Mix {
    roles: Vec<(Role, bool)>,
    salt: i32,
    /// The results are below this.
    limit: i32,
}

fn stir(hash: i32, value: i32) -> i32 {
    (hash ^ value).wrapping_mul(0x2c1b_3c6d).rotate_left(13).wrapping_add(1)
}

impl Mix {
    pub(crate) fn result(&self, hash: i32, role: Role, position: usize, old: i32) -> i32 {
        stir(stir(hash, position as i32), if role == Role::InOut { old } else { 0 })
            .rem_euclid(self.limit)
    }
}

impl Codelet for Mix {
    fn fields(&self) -> Vec<Field> {
        let field = |(number, &(role, strided)): (usize, &(Role, bool))| {
            let field = match role {
                Role::In => Field::input(format!("in{number}"), DType::I32),
                Role::Out => Field::output(format!("out{number}"), DType::I32),
                _ => Field::in_out(format!("both{number}"), DType::I32),
            };
            if strided { field.strided() } else { field }
        };
        self.roles.iter().enumerate().map(field).collect()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        let (mut hash, roles) = (self.salt, self.roles.iter().enumerate());
        for (field, &(_, strided)) in roles.clone().filter(|(_, role)| role.0 == Role::In) {
            hash = match strided {
                true => vertex.view(field)?.iter::<i32>()?.fold(hash, stir),
                false => vertex.read::<i32>(field)?.iter().copied().fold(hash, stir),
            };
        }
        for (field, &(role, strided)) in roles.filter(|(_, role)| role.0 != Role::In) {
            let set = |(at, value): (usize, &mut i32)| *value = self.result(hash, role, at, *value);
            match strided {
                true => vertex.view_mut(field)?.iter_mut::<i32>()?.enumerate().for_each(set),
                false => vertex.write::<i32>(field)?.iter_mut().enumerate().for_each(set),
            }
        }
        Ok(())
    }

    /// So many that each tile is a task of its own.
    fn cycles(&self, _: &VertexInfo<'_>) -> u64 {
        1 << 20
    }
}

/// A vertex of [`Mix`], which can run on the engine and on the oracle's memory.
#[derive(Clone)]
pub(crate) struct Mixer {
    mix: Arc<Mix>,
    pub(crate) fields: Vec<(Role, View)>,
}

impl Mixer {
    pub(crate) fn new(rng: &mut Rng, fields: Vec<(Role, View)>, limit: i32) -> Self {
        let roles = fields.iter().map(|field| (field.0, rng.one_in(2))).collect();
        Self { mix: Arc::new(Mix { roles, salt: rng.below(1 << 30) as i32, limit }), fields }
    }

    pub(crate) fn add_to(&self, set: &mut ComputeSet, tile: usize) -> Result<()> {
        let shallow = |t: &Tensor| if t.rank() > MAX_RANK { t.flatten() } else { t.clone() };
        let tensors: Vec<Tensor> =
            self.fields.iter().map(|field| shallow(&field.1.tensor)).collect();
        set.add_vertex(tile, &self.mix, &tensors.iter().collect::<Vec<_>>())
    }

    pub(crate) fn run(&self, memory: &mut Memory) {
        let read = self
            .fields
            .iter()
            .filter(|field| field.0 == Role::In)
            .flat_map(|field| field.1.cells());
        let hash = read.map(|cell| memory[cell.0][cell.1]).fold(self.mix.salt, stir);
        for (role, view) in self.fields.iter().filter(|field| field.0 != Role::In) {
            for (at, &(variable, element)) in view.cells().iter().enumerate() {
                memory[variable][element] =
                    self.mix.result(hash, *role, at, memory[variable][element]);
            }
        }
    }
}

type Body = dyn Fn(&Vertex<'_>) -> Result<(), CodeletError> + Send + Sync;

/// A codelet made of a closure. Each of its tiles is a task, and it has 64 bytes of scratch.
pub(crate) struct Custom(Vec<Field>, Box<Body>);

pub(crate) fn custom(
    fields: impl Into<Vec<Field>>,
    body: impl Fn(&Vertex<'_>) -> Result<(), CodeletError> + Send + Sync + 'static,
) -> Arc<Custom> {
    Arc::new(Custom(fields.into(), Box::new(body)))
}

impl Codelet for Custom {
    fn fields(&self) -> Vec<Field> {
        self.0.clone()
    }

    fn run(&self, vertex: &Vertex<'_>) -> Result<(), CodeletError> {
        self.1(vertex)
    }

    fn scratch_bytes(&self, _: &VertexInfo<'_>) -> usize {
        64
    }

    fn cycles(&self, _: &VertexInfo<'_>) -> u64 {
        1 << 20
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Custom")
    }
}
