//! A two-layer model with random weights and a token for each byte.

use std::io::Write;

use tempfile::NamedTempFile;

use crate::gguf::{self, Header, Storage};
use crate::llama::quantize::{quantize, rounded};

const WIDTH: u64 = 64;
/// Two blocks of the K types.
const QUANTIZED_WIDTH: u64 = 512;

pub(super) struct Toy<'a> {
    /// Whether the first layer is recurrent, as in LFM2.
    pub(super) hybrid: bool,
    pub(super) template: &'a str,
    /// Separated by spaces. The first begins a text and the second ends a turn.
    pub(super) controls: &'a str,
    /// Added tokens that are not marked as control tokens, as `<think>` is not in Qwen.
    pub(super) tags: &'a str,
    /// Makes it wider, and rounds the matrices of its layers to this type.
    pub(super) rounding: Option<Storage>,
    /// How those matrices are stored.
    pub(super) storage: Storage,
}

impl Default for Toy<'_> {
    fn default() -> Self {
        let template = "{% for m in messages %}<|start|>{{ m.role }}:{{ m.content }}<|end|>{% endfor %}\
                        <|start|>assistant:";
        Self {
            hybrid: false,
            template,
            controls: "<|start|> <|end|>",
            tags: "",
            rounding: None,
            storage: Storage::F32,
        }
    }
}

impl Toy<'_> {
    pub(super) fn write(&self) -> NamedTempFile {
        let mut header = self.metadata();
        let mut data = Vec::new();
        let mut seed = 1u32;
        for (name, shape) in self.tensors() {
            let is_matrix = name.starts_with("blk") && shape.len() == 2;
            let storage = if is_matrix { self.storage } else { Storage::F32 };
            header.tensor(&format!("{name}.weight"), &shape, storage);
            let weight = |index| {
                seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                let random = seed as f32 / u32::MAX as f32 - 0.5;
                match &*name {
                    // It writes only letters, so that its replies are text and never end early.
                    "output" if !(97..123).contains(&(index / self.width())) => 0.0,
                    _ if shape.len() == 1 => 1.0,
                    // With larger weights, attention would magnify rounding errors.
                    _ if is_matrix && self.rounding.is_some() => random / 8.0,
                    _ => random,
                }
            };
            let weights: Vec<f32> = (0..shape.iter().product()).map(weight).collect();
            data.extend(match self.rounding.filter(|_| is_matrix) {
                Some(rounding) if rounding != storage => {
                    quantize(&rounded(&weights, rounding), storage)
                }
                _ => quantize(&weights, storage),
            });
            data.extend(gguf::padding(data.len() as u64));
        }
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(&[header.finish(), data].concat()).unwrap();
        file
    }

    fn width(&self) -> u64 {
        if self.rounding.is_some() { QUANTIZED_WIDTH } else { WIDTH }
    }

    fn metadata(&self) -> Header {
        let architecture = if self.hybrid { "lfm2" } else { "llama" };
        let width = self.width();
        let key = |key| format!("{architecture}.{key}");
        let mut header = Header::default();
        header.set("general.architecture", architecture);
        header.set(&key("block_count"), 2u32);
        header.set(&key("context_length"), 4096u32);
        header.set(&key("embedding_length"), width as u32);
        header.set(&key("feed_forward_length"), width as u32);
        header.set(&key("attention.head_count"), 1u32);
        header.set(&key("attention.head_count_kv"), vec![u32::from(!self.hybrid), 1]);
        header.set(&key("attention.layer_norm_rms_epsilon"), 1e-5f32);
        header.set(&key("shortconv.l_cache"), 3u32);

        // GPT-2 spells the bytes that do not print with the characters from U+0100.
        let mut stand_ins = '\u{100}'..;
        let spell = |byte| match byte {
            33..=126 | 161..=172 | 174.. => char::from(byte).to_string(),
            _ => stand_ins.next().unwrap().to_string(),
        };
        let bytes: Vec<_> = (0..=255u8).map(spell).collect();
        let plain = bytes.iter().map(String::as_str).chain(["~~"]).map(|token| (token, 1i32));
        let controls = self.controls.split_whitespace().map(|token| (token, 3));
        let tags = self.tags.split_whitespace().map(|token| (token, 4));
        let (tokens, kinds): (Vec<_>, Vec<_>) = plain.chain(controls).chain(tags).unzip();
        header.set("tokenizer.ggml.model", "gpt2");
        header.set("tokenizer.ggml.pre", "gpt-2");
        header.set("tokenizer.ggml.tokens", tokens);
        header.set("tokenizer.ggml.token_type", kinds);
        header.set("tokenizer.ggml.merges", vec!["~ ~"]);
        header.set("tokenizer.ggml.bos_token_id", 257u32);
        header.set("tokenizer.ggml.eos_token_id", 258u32);
        header.set("tokenizer.chat_template", self.template);
        header
    }

    fn tensors(&self) -> Vec<(String, Vec<u64>)> {
        let width = self.width();
        let mut tensors = Vec::new();
        let mut add = |prefix: &str, names: &str, shape: &[u64]| {
            tensors
                .extend(names.split(' ').map(|name| (format!("{prefix}{name}"), shape.to_vec())));
        };
        let added = [self.controls, self.tags].map(|names| names.split_whitespace().count() as u64);
        add("", "token_embd output", &[257 + added[0] + added[1], width]);
        add("", if self.hybrid { "token_embd_norm" } else { "output_norm" }, &[width]);
        for layer in ["blk.0.", "blk.1."] {
            add(layer, "attn_norm ffn_norm", &[width]);
            add(layer, "ffn_gate ffn_up ffn_down", &[width, width]);
            if self.hybrid && layer == "blk.0." {
                add(layer, "shortconv.conv", &[width, 3]);
                add(layer, "shortconv.in_proj", &[3 * width, width]);
                add(layer, "shortconv.out_proj", &[width, width]);
                continue;
            }
            add(layer, "attn_q attn_k attn_v attn_output", &[width, width]);
            if self.hybrid {
                add(layer, "attn_q_norm attn_k_norm", &[width]);
            }
        }
        tensors
    }
}
