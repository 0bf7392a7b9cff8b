//! Jupyter notebooks, which the real `nbformat` writes and validates.

use std::process::Command;

use serde_json::json;

use super::{grep, read_from};
use crate::support::steps::{Scene, holds, lacks, patch, read, write};
use crate::support::{Ran, Server, call, require, say};

/// Writes a notebook whose second cell has the source that it is given.
const WRITE: &str = r##"
import base64, sys, nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
gif = b"GIF89a\1\0\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\1D\0;" + bytes(150_000)
plot = {"image/gif": base64.b64encode(gif).decode(), "text/plain": "<Figure>"}
epochs = [new_output("stream", text=f"epoch {n} rate = 0.1\n") for n in range(100)]
error = new_output("error", ename="KeyError", evalue="'t'", traceback=["\x1b[31mKeyError\x1b[0m: 't'"])
table = new_output("execute_result", {"text/plain": "   a\n0  1", "text/html": "<table/>"})
cells = [
    new_markdown_cell("# Résumé", id="a"),
    new_code_cell(sys.argv[2], id="b", outputs=[*epochs, new_output("display_data", plot)]),
    new_code_cell("frame", id="c", outputs=[table, error]),
]
nbformat.write(new_notebook(cells=cells, metadata={"scale": 1e-07}), sys.argv[1])
"##;
const VALIDATE: &str = "import sys, nbformat; nbformat.validate(nbformat.read(sys.argv[1], 4))";
const SOURCE: &str = "rate = 0.1\nfit(rate)";

fn python(scene: &Scene, args: &[&str]) {
    let mut command = Command::new("python-with-nbformat");
    Ran::from(command.arg("-c").args(args).current_dir(scene.workspace()).output().unwrap())
        .success();
}

fn scene() -> Option<Scene> {
    require("python-with-nbformat")?;
    let scene = Scene::empty();
    python(&scene, &[WRITE, "a.ipynb", SOURCE]);
    Some(scene)
}

#[test]
fn a_notebook_is_read_as_cells_with_short_outputs_and_pictures_and_searched_whole() {
    let Some(scene) = scene() else { return };
    let [shown, found, unfolded] =
        scene.run(&[], [read("a.ipynb"), grep("epoch 50 ", "."), read_from("a.ipynb", 56)]);
    let start = "1: [cell 1: markdown]\n2: # Résumé\n3: [cell 2: code]\n4: rate = 0.1\n5: fit(rate)\n\
        6: [output]\n7: epoch 0 rate = 0.1\n";
    let end = "106: epoch 99 rate = 0.1\n107: [picture, image/gif]\n108: [cell 3: code]\n109: frame\n\
        110: [output]\n111:    a\n112: 0  1\n113: [not shown: text/html, 27 B]\n114: KeyError: 't'";
    assert!(shown.starts_with(start) && shown.ends_with(end), "{shown}");
    holds(&shown, "\n[… lines 15 to 102 are output; read_file with offset 14 shows them]\n103: ");
    assert_eq!(found, "a.ipynb:57: epoch 50 rate = 0.1");
    assert!(unfolded.starts_with("57: epoch 50 rate = 0.1\n58: "), "{unfolded}");
    holds(&scene.model.requests()[1].body, "data:image/gif;base64,R0lGODlh");
}

#[test]
fn an_attached_notebook_is_its_cells_and_pictures() {
    let Some(scene) = scene() else { return };
    let model = Server::script([say("seen")]);
    let home = crate::support::Home::new(&model).file("a.ipynb", scene.bytes("a.ipynb"));
    home.caravan(&["--input", "Explain @a.ipynb"]).success();
    let request = &model.requests()[0];
    holds(&request.body, "data:image/gif;base64,R0lGODlh");
    let messages = request.messages();
    let cells = r"[cell 2: code]\nrate = 0.1\nfit(rate)\n[output]";
    let texts = messages.iter().flat_map(|it| [&it["content"], &it["content"][0]["text"]]);
    let mut texts = texts.filter(|text| text.is_string()).map(ToString::to_string);
    let words = texts.find(|text| text.contains(cells)).expect("the cells");
    lacks(&words, "epoch 50");
    assert!(words.len() < 2000, "{words}");
}

#[test]
fn a_patched_notebook_is_the_one_that_nbformat_would_write() {
    let Some(scene) = scene() else { return };
    let sed =
        call("sed", json!({"path": "a.ipynb", "pattern": r"^fit\(", "replacement": "train("}));
    let [patched, _, outside, across, replaced] = scene.run(
        &[],
        [
            // The outputs have this text too.
            patch("a.ipynb", "rate = 0.1", "rate = 0.2\nprint(\"\\tµ\")"),
            sed,
            patch("a.ipynb", "epoch 3", "epoch three"),
            call(
                "sed",
                json!({"path": "a.ipynb", "pattern": "(?s)train.*frame", "replacement": ""}),
            ),
            write("a.ipynb", "[cell 1: code]\nx = 1"),
        ],
    );
    assert_eq!(patched, "Changed a.ipynb in 1 place:\n4: rate = 0.2\n5: print(\"\\tµ\")");
    holds(&outside, "a.ipynb is unchanged: old was not found");
    holds(&across, "must stay within the source of each cell");
    holds(&replaced, "the content is not the JSON of a notebook");
    python(&scene, &[VALIDATE, "a.ipynb"]);
    python(&scene, &[WRITE, "b.ipynb", "rate = 0.2\nprint(\"\\tµ\")\ntrain(rate)"]);
    assert!(scene.read("a.ipynb") == scene.read("b.ipynb"));
}

#[test]
fn a_broken_notebook_is_shown_as_text_and_can_be_mended() {
    let cell = r#"{"cell_type": "code", "source": "x = 1"}"#;
    let scene = Scene::new(|home| home.file("a.ipynb", format!("{{\"cells\": [{cell},]}}")));
    let [broken, _, _, mended] = scene.run(
        &[],
        [
            read("a.ipynb"),
            patch("a.ipynb", ",]", "]"),
            patch("a.ipynb", "1", "1\ny"),
            read("a.ipynb"),
        ],
    );
    holds(
        &broken,
        ",]}\n[shown as plain text, since it is not a notebook of format 4: trailing comma",
    );
    assert_eq!(mended, "1: [cell 1: code]\n2: x = 1\n3: y");
    holds(&scene.read("a.ipynb"), r#""source": "x = 1\ny""#);
}
