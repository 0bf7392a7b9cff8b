//! Converts a Llama-family safetensors checkpoint to a Q8_0 GGUF.
//!
//! Weights stream through one row at a time, so memory does not grow with the model.
//! A checkpoint with anything that would be lost on the way is refused.

mod metadata;

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use self::metadata::Config;
use crate::gguf::{self, Header, Storage};
use crate::llama::quantize::{Half, quantize, widen};
use crate::task::Task;
use crate::{Error, Result, Stage};

/// The cap on each JSON file, and on a safetensors header.
pub(super) const MAX_JSON: u64 = 64 << 20;
const MAX_ROW: usize = 1 << 20;
const REPORT_EVERY: u64 = 16 << 20;
const SUFFIX: &str = ".converting";

/// GGUF's names for the tensors of a layer, and for those around the layers.
const LAYER_NAMES: [(&str, &str); 9] = [
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];
const OUTER_NAMES: [(&str, &str); 3] =
    [("model.embed_tokens", "token_embd"), ("model.norm", "output_norm"), ("lm_head", "output")];

/// A checkpoint whose settings and tokenizer can be converted.
pub(super) struct Checkpoint {
    model: String,
    config: Config,
    header: Header,
}

struct Tensor<'a> {
    name: String,
    shard: (&'a File, &'a Path),
    offset: u64,
    /// None for 32-bit floats.
    half: Option<Half>,
    shape: Vec<u64>,
    rows: usize,
    columns: usize,
    storage: Storage,
    /// The rows of one head, in a tensor that rotary embeddings apply to.
    rotary: Option<usize>,
}

impl Checkpoint {
    /// `file` gives the contents of a small file of the checkpoint, if it has that file.
    pub(super) fn read(
        model: &str,
        file: impl Fn(&str) -> Result<Option<Vec<u8>>>,
    ) -> Result<Self> {
        let required = |name| file(name).map(Option::unwrap_or_default);
        let config =
            Config::parse(&required("config.json")?).map_err(|reason| refusal(model, &reason))?;
        let (tokenizer, chat) = (required("tokenizer.json")?, required("tokenizer_config.json")?);
        let header = metadata::header(
            model,
            &config,
            &tokenizer,
            &chat,
            file("chat_template.jinja")?.as_deref(),
        );
        Ok(Self {
            model: model.into(),
            config,
            header: header.map_err(|reason| refusal(model, &reason))?,
        })
    }

    /// Writes the GGUF to a new file in `work`.
    pub(super) fn convert(
        mut self,
        shards: &[PathBuf],
        work: &Path,
        task: &Task,
    ) -> Result<tempfile::TempPath> {
        let files = shards.iter().map(|path| File::open(path).map_err(Error::io("read", path)));
        let files = files.collect::<Result<Vec<_>>>()?;
        let mut tensors = Vec::new();
        for (file, path) in files.iter().zip(shards) {
            let (start, index) = read_index(file).map_err(Error::io("read", path))?;
            for (name, info) in
                index.tensors().into_iter().filter(|(name, _)| !name.ends_with("inv_freq"))
            {
                let unknown =
                    || refusal(&self.model, &format!("its tensor {name:?} is not supported"));
                tensors.push(self.plan(&name, info, (file, path), start).ok_or_else(unknown)?);
            }
        }
        tensors.sort_by(|a, b| a.name.cmp(&b.name));
        tensors
            .iter()
            .for_each(|tensor| self.header.tensor(&tensor.name, &tensor.shape, tensor.storage));

        let abandoned = fs::read_dir(work).into_iter().flatten().flatten();
        for file in abandoned.filter(|file| file.file_name().to_string_lossy().ends_with(SUFFIX)) {
            let _ = fs::remove_file(file.path());
        }
        let target = tempfile::Builder::new()
            .suffix(SUFFIX)
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(work);
        let target = target.map_err(Error::io("write in", work))?;
        let mut out = BufWriter::with_capacity(1 << 20, target.as_file());
        let mut write = |bytes: &[u8]| out.write_all(bytes).map_err(Error::io("write in", work));

        write(&self.header.finish())?;
        let total = tensors.iter().map(Tensor::bytes).sum();
        let mut done = 0;
        for tensor in &tensors {
            for row in 0..tensor.rows {
                let bytes = tensor.row(row)?;
                write(&bytes)?;
                done += bytes.len() as u64;
                if done % REPORT_EVERY < bytes.len() as u64 || done == total {
                    task.progress(Stage::Convert, done, total)?;
                }
            }
            write(gguf::padding(tensor.bytes()))?;
        }
        out.flush()
            .and_then(|()| target.as_file().sync_all())
            .map_err(Error::io("write in", work))?;
        drop(out);
        Ok(target.into_temp_path())
    }

    fn plan<'a>(
        &self,
        name: &str,
        info: &TensorInfo,
        shard: (&'a File, &'a Path),
        start: u64,
    ) -> Option<Tensor<'a>> {
        let lookup = |names: &[(&str, &'static str)], name| {
            names.iter().find(|pair| pair.0 == name).map(|pair| pair.1)
        };
        let stem = name.strip_suffix(".weight")?;
        let name = match stem.strip_prefix("model.layers.").and_then(|rest| rest.split_once('.')) {
            Some((layer, part)) => {
                format!("blk.{}.{}.weight", layer.parse::<u16>().ok()?, lookup(&LAYER_NAMES, part)?)
            }
            None => format!("{}.weight", lookup(&OUTER_NAMES, stem)?),
        };
        let (rows, columns, storage) = match info.shape[..] {
            [columns @ 1..=MAX_ROW] => (1, columns, Storage::F32),
            [rows, columns @ 1..=MAX_ROW] if columns % 32 == 0 => (rows, columns, Storage::Q8_0),
            _ => return None,
        };
        let half = match info.dtype {
            Dtype::BF16 => Some(Half::Brain),
            Dtype::F16 => Some(Half::Ieee),
            Dtype::F32 => None,
            _ => return None,
        };
        let rotary = (stem.ends_with("q_proj") || stem.ends_with("k_proj"))
            .then(|| self.config.head_size() as usize);
        let (offset, shape) =
            (start + info.data_offsets.0 as u64, info.shape.iter().map(|&n| n as u64).collect());
        rotary.is_none_or(|head| rows % head == 0).then_some(Tensor {
            name,
            shard,
            offset,
            half,
            shape,
            rows,
            columns,
            storage,
            rotary,
        })
    }
}

impl Tensor<'_> {
    fn bytes(&self) -> u64 {
        self.storage.bytes((self.rows * self.columns) as u64)
    }

    /// Row `row` of the GGUF tensor.
    fn row(&self, row: usize) -> Result<Vec<u8>> {
        // A checkpoint keeps each head's rotary pairs in two halves, and llama.cpp side by side.
        let source = self
            .rotary
            .map_or(row, |head| row - row % head + row % 2 * (head / 2) + row % head / 2);
        let mut bytes = vec![0; self.columns * if self.half.is_some() { 2 } else { 4 }];
        let (file, path) = self.shard;
        let offset = self.offset + (source * bytes.len()) as u64;
        file.read_exact_at(&mut bytes, offset).map_err(Error::io("read", path))?;
        let numbers = match self.half {
            Some(format) => widen(&bytes, format),
            None => bytes.as_chunks().0.iter().map(|&number| f32::from_le_bytes(number)).collect(),
        };
        Ok(match self.storage {
            Storage::F32 => numbers.iter().flat_map(|number| number.to_le_bytes()).collect(),
            Storage::Q8_0 => quantize(&numbers),
        })
    }
}

/// Where a safetensors file's data starts, and what it holds.
fn read_index(mut file: &File) -> io::Result<(u64, Metadata)> {
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length).min(MAX_JSON);
    let index: Metadata = serde_json::from_reader(io::BufReader::new(file.take(length)))?;
    if file.metadata()?.len().checked_sub(8 + length) != Some(index.data_len() as u64) {
        return Err(io::Error::other("its length is not what its header says"));
    }
    Ok((8 + length, index))
}

fn refusal(model: &str, reason: &str) -> Error {
    let reason =
        format!("it cannot be converted, since {reason}; name a GGUF repository of it instead");
    Error::Unsupported { model: model.into(), reason }
}
