//! Finds tensors in a checkpoint's safetensors files, and reads their rows.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::MAX_JSON;
use super::layout::{self, Tensor};
use crate::llama::quantize::{Float, widen};
use crate::{Error, Result};

struct Shard {
    path: PathBuf,
    file: File,
    data_start: u64,
}

/// The tensors of every shard, by the checkpoint's names.
pub(super) struct Shards(BTreeMap<String, (Arc<Shard>, TensorInfo)>);

/// Where a tensor's numbers are.
pub(super) struct Weights {
    shard: Arc<Shard>,
    offset: u64,
    format: Float,
    row_bytes: usize,
}

impl Shards {
    pub(super) fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for path in paths {
            let (shard, index) = Shard::open(path).map_err(Error::io("read", path))?;
            let shard = Arc::new(shard);
            for (name, info) in index.tensors() {
                tensors.insert(name, (shard.clone(), info.clone()));
            }
        }
        Ok(Self(tensors))
    }

    /// The weights of each of `tensors`. The error is a reason to refuse the checkpoint.
    pub(super) fn find(mut self, tensors: &[Tensor]) -> Result<Vec<Weights>, String> {
        let weights = tensors.iter().map(|tensor| self.take(tensor)).collect::<Result<_, _>>()?;
        match self.0.keys().find(|name| !layout::is_redundant(name)) {
            Some(name) => Err(format!("its tensor {name:?} is not supported")),
            None => Ok(weights),
        }
    }

    fn take(&mut self, tensor: &Tensor) -> Result<Weights, String> {
        let name = tensor.source_name();
        let (shard, info) = self.0.remove(&name).ok_or(format!("it lacks the tensor {name:?}"))?;
        if !info.shape.iter().map(|&extent| extent as u64).eq(tensor.shape()) {
            return Err(format!("its tensor {name:?} has another shape than config.json gives"));
        }
        let format = match info.dtype {
            Dtype::BF16 => Float::Bf16,
            Dtype::F16 => Float::F16,
            Dtype::F32 => Float::F32,
            other => return Err(format!("its tensor {name:?} holds numbers of type {other:?}")),
        };
        let offset = shard.data_start + info.data_offsets.0 as u64;
        Ok(Weights { shard, offset, format, row_bytes: tensor.columns as usize * format.bytes() })
    }
}

impl Shard {
    fn open(path: &Path) -> io::Result<(Self, Metadata)> {
        let mut file = File::open(path)?;
        let mut length = [0; 8];
        file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length).min(MAX_JSON);
        let index: Metadata = serde_json::from_reader(io::BufReader::new((&file).take(length)))?;
        let data_start = 8 + length;
        if file.metadata()?.len().checked_sub(data_start) != Some(index.data_len() as u64) {
            return Err(io::Error::other("its length is not what its header says"));
        }
        Ok((Self { path: path.into(), file, data_start }, index))
    }
}

impl Weights {
    pub(super) fn row(&self, row: u64) -> Result<Vec<f32>> {
        let mut bytes = vec![0; self.row_bytes];
        let offset = self.offset + row * self.row_bytes as u64;
        let Shard { file, path, .. } = &*self.shard;
        file.read_exact_at(&mut bytes, offset).map_err(Error::io("read", path))?;
        Ok(widen(&bytes, self.format))
    }
}
