//! Converts a made-up SmolLM3 checkpoint of random weights, in two shards.

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::llama::quantize::quantize_file;
use crate::task;

const TEMPLATE: &str = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}\n";

/// Rows of the feed-forward layer's width fit the K types, and the others do not.
fn config(changes: Value) -> Value {
    let mut config = json!({
        "model_type": "smollm3", "num_hidden_layers": 9, "hidden_size": 32, "intermediate_size": 256,
        "num_attention_heads": 4, "num_key_value_heads": 1, "max_position_embeddings": 512,
        "rms_norm_eps": 1e-6, "rope_theta": 5e6, "rope_scaling": null, "vocab_size": 9, "bos_token_id": 4,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config
}

fn read(config: &Value, quantization: Option<Quantization>) -> Result<Checkpoint> {
    let tokenizer = json!({
        "model": {"vocab": {"a": 0, "b": 1, "ab": 2, "bb": 3}, "merges": [["a", "b"]], "ignore_merges": true},
        "added_tokens": [
            {"id": 4, "content": "<|begin_of_text|>", "special": true},
            {"id": 5, "content": "<|im_end|>", "special": true},
        ],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
            {"type": "Split", "pattern": {"Regex": metadata::LLAMA3_WORDS}, "behavior": "Isolated"},
            {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
        ]},
    });
    Checkpoint::read("acme/tiny", quantization, |name| {
        let text = match name {
            "config.json" => config.to_string(),
            "tokenizer.json" => tokenizer.to_string(),
            "tokenizer_config.json" => {
                json!({"bos_token": null, "eos_token": "<|im_end|>"}).to_string()
            }
            _ => TEMPLATE.into(),
        };
        Ok(Some(text.into_bytes()))
    })
}

/// Writes the weights that `config` calls for.
fn shards(config: &Value) -> (TempDir, Vec<PathBuf>) {
    let mut seed = 1u32;
    let mut number = |_| {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let [.., low, high] = (seed as f32 / u32::MAX as f32 - 0.5).to_le_bytes();
        [low, high]
    };
    let tensors = read(config, None).unwrap().tensors;
    let dir = tempfile::tempdir().unwrap();
    let mut paths = Vec::new();
    for half in tensors.chunks(tensors.len().div_ceil(2)) {
        let data: Vec<Vec<u8>> = half
            .iter()
            .map(|tensor| (0..tensor.numbers()).flat_map(&mut number).collect())
            .collect();
        let views = half.iter().zip(&data).map(|(tensor, data)| {
            let shape = tensor.shape().into_iter().map(|extent| extent as usize).collect();
            (tensor.source_name(), TensorView::new(Dtype::BF16, shape, data).unwrap())
        });
        let path = dir.path().join(format!("{}.safetensors", paths.len()));
        fs::write(&path, safetensors::serialize(views, None).unwrap()).unwrap();
        paths.push(path);
    }
    (dir, paths)
}

fn convert(checkpoint: &Checkpoint, shards: &[PathBuf]) -> Result<TempPath> {
    let (task, _done, _watcher) = task::channel::<()>();
    checkpoint.convert(shards, shards[0].parent().unwrap(), &task)
}

#[test]
fn every_quantization_gives_the_file_that_llama_quantize_gives() {
    for changes in [
        json!({}),
        json!({"hidden_size": 256, "intermediate_size": 32, "head_dim": 8}),
        json!({"model_type": "llama", "num_key_value_heads": 2, "num_hidden_layers": 1}),
        // These embeddings take two slices.
        json!({"hidden_size": 256, "num_hidden_layers": 1, "vocab_size": 4100}),
    ] {
        let config = config(changes);
        let (dir, shards) = shards(&config);
        let whole = convert(&read(&config, Some(Quantization::NONE)).unwrap(), &shards).unwrap();
        for quantization in Quantization::ALL {
            let checkpoint = read(&config, Some(quantization)).unwrap();
            let ours = fs::read(convert(&checkpoint, &shards).unwrap()).unwrap();
            let theirs = dir.path().join("theirs.gguf");
            quantize_file(&whole, &theirs, quantization.file_type);
            assert!(ours == fs::read(theirs).unwrap(), "{} of {config}", quantization.name);
            assert_eq!(ours.len() as u64, checkpoint.converted_bytes());
        }
    }
}

#[test]
fn llama_cpp_loads_the_result_with_its_template_and_tokens() {
    let config = config(json!({}));
    let (_dir, shards) = shards(&config);
    let file = convert(&read(&config, None).unwrap(), &shards).unwrap();
    let (task, _done, _watcher) = task::channel::<()>();
    let model = crate::llama::Model::load(&file, crate::llama::Offload::Layers(0), &task).unwrap();
    assert_eq!(model.chat_template().as_deref(), Some(TEMPLATE));
    assert_eq!((model.bos(), model.wants_bos(), model.ends_turn(5)), (Some(4), false, true));
    assert_eq!(model.tokenize("bb"), [3], "no merge leads to this word");
}

#[test]
fn smollm3_gets_four_bits_and_the_largest_smollm2_eight() {
    let bits = |sizes| {
        let checkpoint = read(&config(sizes), None).unwrap();
        checkpoint.converted_bytes() * 8
            / checkpoint.tensors.iter().map(Tensor::numbers).sum::<u64>()
    };
    let smollm3 = json!({
        "num_hidden_layers": 36, "hidden_size": 2048, "intermediate_size": 11008,
        "num_attention_heads": 16, "num_key_value_heads": 4, "vocab_size": 128_256,
    });
    let smollm2 = json!({
        "model_type": "llama", "num_hidden_layers": 24, "hidden_size": 2048, "intermediate_size": 8192,
        "num_attention_heads": 32, "num_key_value_heads": 32, "vocab_size": 49_152,
        "tie_word_embeddings": true,
    });
    assert_eq!((bits(smollm3), bits(smollm2)), (4, 8));
}

#[test]
fn a_checkpoint_that_would_convert_to_another_model_is_refused_with_the_reason() {
    let (_dir, shards) = shards(&config(json!({})));
    for (changes, reason) in [
        (json!({"no_rope_layers": [1, 0, 1, 0]}), "every fourth"),
        (json!({"no_rope_layer_interval": 0}), "every fourth"),
        (json!({"use_sliding_window": true}), "sliding window"),
        (json!({"rope_scaling": {"factor": 2}}), "scales"),
        (json!({"num_attention_heads": 0}), "sizes"),
        (json!({"num_key_value_heads": 0}), "sizes"),
        (json!({"num_hidden_layers": u32::MAX}), "sizes"),
        (json!({"head_dim": 1u32 << 31}), "sizes"),
        (json!({"vocab_size": 5}), "more tokens"),
        (json!({"vocab_size": 10}), "another shape"),
        (json!({"tie_word_embeddings": false}), "lacks the tensor \"lm_head"),
        (json!({"num_hidden_layers": 8}), "model.layers.8."),
    ] {
        let converted =
            read(&config(changes), None).and_then(|checkpoint| convert(&checkpoint, &shards));
        let error = converted.unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_cancelled_conversion_leaves_only_the_shards() {
    let config = config(json!({}));
    let (dir, shards) = shards(&config);
    let (task, _done, watcher) = task::channel::<()>();
    drop(watcher);
    let result = read(&config, None).unwrap().convert(&shards, dir.path(), &task);
    assert!(matches!(result, Err(Error::Cancelled)));
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), shards.len());
}
