//! A model's tensors, by the names that transformers gives them.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use formats::{Encoding, StoredTensor};
use ir::{DType, Data, ValueInfo};

use super::Folder;
use crate::{Config, Error, Result};

#[derive(Debug)]
pub(crate) enum Weights {
    Stored {
        model: String,
        tensors: HashMap<String, Weight>,
    },
    /// Any tensor is there in this type, but cannot be read. That is enough for a profile.
    Absent(DType),
}

#[derive(Clone, Debug)]
pub(crate) struct Weight {
    pub(crate) tensor: StoredTensor,
    /// Whether the file holds the transpose of what transformers has.
    pub(crate) is_transposed: bool,
}

impl Weights {
    /// Those of the safetensors files in `within`, which is empty or ends with a slash.
    pub(crate) fn in_folder(folder: &Folder, within: &str) -> Result<Self> {
        let single = format!("{within}model.safetensors");
        let mut files = Vec::from_iter(folder.file(&single)?);
        if files.is_empty() {
            let remedy = "if it has an ONNX or GGUF file, add that to the name, as in NAME/onnx/model.onnx; weights in PyTorch's \
                own format cannot be read, so save them with `save_pretrained`";
            let index = folder
                .file(&format!("{single}.index.json"))?
                .ok_or_else(|| folder.missing(&single, remedy))?;
            let index = Config::read(&index)?;
            let shards = index.values()["weight_map"].as_object().and_then(|map| {
                map.values().map(|it| it.as_str()).collect::<Option<BTreeSet<_>>>()
            });
            for shard in shards
                .ok_or_else(|| index.refuse("weight_map", "but must name each tensor's file"))?
            {
                files.push(folder.required(
                    &format!("{within}{shard}"),
                    "its index lists that, so copy it too",
                )?);
            }
        }
        Self::of_files(folder, &files, |name| {
            (within.replace('/', ".") + name)
                .replace("LayerNorm.gamma", "LayerNorm.weight")
                .replace("LayerNorm.beta", "LayerNorm.bias")
        })
    }

    pub(crate) fn of_files(
        folder: &Folder,
        files: &[PathBuf],
        rename: impl Fn(&str) -> String,
    ) -> Result<Self> {
        let mut tensors = HashMap::new();
        for file in files {
            for tensor in formats::safetensors::open(file)? {
                let name = rename(tensor.name());
                if tensors.insert(name.clone(), Weight { tensor, is_transposed: false }).is_some() {
                    return Err(Error::Tensor {
                        name,
                        problem: format!("is twice in `{}`", folder.name()),
                    });
                }
            }
        }
        Ok(Self::Stored { model: folder.name().into(), tensors })
    }

    pub(crate) fn absent(config: &Config) -> Result<Self> {
        Ok(Self::Absent(match config.text("dtype")?.or(config.text("torch_dtype")?) {
            Some("float16") => DType::F16,
            Some("bfloat16") => DType::BF16,
            _ => DType::F32,
        }))
    }

    pub(crate) fn tensors(&self) -> impl Iterator<Item = &StoredTensor> {
        self.named().map(|it| it.1)
    }

    /// Each tensor, under transformers' name for it.
    pub(crate) fn named(&self) -> impl Iterator<Item = (&str, &StoredTensor)> {
        let stored = if let Self::Stored { tensors, .. } = self { Some(tensors) } else { None };
        stored.into_iter().flat_map(|all| all.iter().map(|(name, it)| (&**name, &it.tensor)))
    }

    /// A model that was saved without a head leaves out the `prefix` of its other tensors.
    pub(crate) fn find(&self, prefix: &str, name: &str) -> Option<&Weight> {
        let Self::Stored { tensors, .. } = self else { return None };
        tensors.get(&format!("{prefix}.{name}")).or(tensors.get(name))
    }

    /// A tensor's name in its file, its values, and whether they are transposed. A matrix keeps its bits
    /// unless it is to be `widened`.
    pub(crate) fn get(
        &self,
        prefix: &str,
        name: &str,
        shape: &[usize],
        widened: bool,
    ) -> Result<(String, Data, bool)> {
        let widened = widened || shape.len() != 2;
        let Weight { tensor, is_transposed } = match (self, self.find(prefix, name)) {
            (_, Some(weight)) => weight.clone(),
            (&Self::Absent(dtype), _) => {
                let unread = || Err(ir::Error::invalid("the model was loaded without its weights"));
                return Ok((
                    name.into(),
                    Data::deferred(if widened { DType::F32 } else { dtype }, shape, unread),
                    false,
                ));
            }
            (Self::Stored { model, .. }, None) => {
                let problem = format!(
                    "is missing from `{model}`; check that its settings and its weights belong together"
                );
                return Err(Error::Tensor { name: name.into(), problem });
            }
        };
        // The modules in a model's subfolders all have the same names in their files.
        let (name, mut wanted) =
            (if prefix.is_empty() { name } else { tensor.name() }.to_owned(), shape.to_vec());
        if is_transposed {
            wanted.reverse();
        }
        let refuse = |problem| Err(Error::Tensor { name: name.clone(), problem });
        let file = tensor.path().display();
        if tensor.shape() != wanted {
            return refuse(format!(
                "is {:?} in `{file}`, but the model's settings make it {wanted:?}; check that they belong together",
                tensor.shape()
            ));
        }
        let data = match (tensor.encoding(), &wanted[..]) {
            (Encoding::Plain(dtype @ (DType::F32 | DType::F16 | DType::BF16)), _)
                if dtype == DType::F32 || !widened =>
            {
                let read = move |offset, bytes: &mut [u8]| Ok(tensor.read_bytes(offset, bytes)?);
                Data::readable(ValueInfo::new(dtype, wanted), read)
            }
            (Encoding::Blocks(format), &[rows, width]) => {
                Data::quantised(format, [rows, width], move |rows| Ok(tensor.read_blocks(rows)?))?
            }
            (Encoding::Plain(DType::F16 | DType::BF16 | DType::F64) | Encoding::Blocks(_), _) => {
                Data::deferred(DType::F32, wanted, move || {
                    Ok(tensor.read()?.convert(DType::F32)?)
                })
            }
            _ => {
                return refuse(format!(
                    "has the type {} in `{file}`, which is not implemented; use a file of f32, f16 or bf16, or of \
                     Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K or IQ4_NL",
                    tensor.type_name()
                ));
            }
        };
        Ok((name, data, is_transposed))
    }
}

impl Weight {
    /// Whether it is a second copy of `other`, as far as their first, middle and last rows show.
    pub(crate) fn is_copy_of(&self, other: &Self) -> Result<bool> {
        let [own, other] = [&self.tensor, &other.tensor];
        let (Encoding::Plain(_), true, Some(&rows @ 1..)) = (
            own.encoding(),
            (own.encoding(), own.shape()) == (other.encoding(), other.shape()),
            own.shape().first(),
        ) else {
            return Ok(false);
        };
        let len = (own.bytes() / rows as u64) as usize;
        for row in [0, rows / 2, rows - 1] {
            let (mut first, mut second) = (vec![0; len], vec![0; len]);
            own.read_bytes(row * len, &mut first)
                .and_then(|()| other.read_bytes(row * len, &mut second))?;
            if first != second {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
