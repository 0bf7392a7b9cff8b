//! A real Ollama on loopback, serving a 135M model on one thread.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::embedded::tiny_model;
use crate::support::{eventually, require};

struct Ollama {
    program: PathBuf,
    address: String,
    home: Home,
    server: Option<Child>,
}

impl Ollama {
    fn start(program: PathBuf, weights: &Path) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        // Ollama's other wires replace the model's temperature with 1, so it is `top_k` that
        // makes every answer the same.
        let modelfile = format!(
            "FROM {}\nPARAMETER num_thread 1\nPARAMETER num_predict 48\nPARAMETER top_k 1",
            weights.display()
        );
        let home = Home::empty().file("Modelfile", modelfile);
        let mut ollama = Self { program, address, home, server: None };
        let mut serve = ollama.command(&["serve"]);
        ollama.server = Some(serve.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("Ollama listens", || TcpStream::connect(&ollama.address).is_ok());
        ollama.run(&["create", "tiny"]);
        ollama
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).current_dir(self.home.workspace()).env_clear();
        command.env("HOME", self.home.home()).env("OLLAMA_HOST", &self.address);
        command.env("OLLAMA_NO_CLOUD", "1").stdin(Stdio::null());
        command
    }

    fn run(&self, args: &[&str]) -> String {
        Ran::from(self.command(args).output().unwrap()).success().stdout
    }
}

impl Drop for Ollama {
    fn drop(&mut self) {
        if let Some(server) = &mut self.server {
            // On this signal it ends its runners too.
            let _ = kill_process(Pid::from_child(server), Signal::TERM);
            let _ = server.wait();
        }
    }
}

#[test]
fn a_real_ollama_answers_in_the_window_we_set_and_never_drops_history() {
    let Some(program) = require("ollama") else { return };
    let Some(weights) = tiny_model() else { return };
    let ollama = Ollama::start(program, &weights);
    let home = Home::empty()
        .env("CARAVAN_PROVIDER", "ollama")
        .env("CARAVAN_MODEL", "tiny")
        .env("CARAVAN_BASE_URL", &format!("http://{}/v1", ollama.address))
        .file("dot.png", PNG);
    let ask = |flags: &[&str]| {
        home.caravan(&[&["complete", "What is the capital of France?"], flags].concat())
    };

    assert_eq!(home.caravan(&["models"]).success().stdout, "* tiny:latest\n");
    assert_has(&ask(&["--stream", "--context-window", "3072"]).success().stdout, "Paris");
    assert_has(&ollama.run(&["ps"]), "3072");
    // From here on the window is the one that Ollama has loaded.
    assert_has(&ask(&["--no-stream"]).success().stdout, "Paris");
    assert_has(&ollama.run(&["ps"]), "3072");

    ask(&["--thinking-mode", "on"]).success().says("without the reasoning controls");
    ask(&["--image", "dot.png"]).success();
    ask(&["-m", "absent"]).exits(1).says("not found").says("caravan models");

    // Noise takes more tokens than we guess, so it is Ollama that has to refuse this.
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..10_000).map(|_| random.lowercase()).collect();
    home.caravan(&["complete", &noise]).exits(1).says("HTTP 400").says("does not fit");

    // The model has no tool template, so its call is made under a schema. It gets no shell.
    let confined = ["--permissions", "readonly", "--set", "strict_mode=2", "--set=aids=moves"];
    let ran = home.caravan(
        &[&["agent", "--json", "--max-turns", "1", "List the files."], &confined[..]].concat(),
    );
    let reply = &events(&ran, "assistant_reply")[0];
    // It may go on within a string until it is cut off.
    let is_cut_call = reply["content"].as_str().unwrap().trim_start().starts_with('{');
    assert!(reply["tool_calls"].as_array().unwrap().len() == 1 || is_cut_call, "{reply}");
    assert!(events(&ran, "model_call_end")[0]["usage"]["prompt_tokens"].as_u64() > Some(100));

    // Ollama also speaks three other wires, as people other than us read them.
    let mut home = home;
    for api in ["openai", "responses", "anthropic"] {
        home = home.config(&format!("[providers.ollama]\napi = '{api}'\nmax_output_tokens = 32"));
        for mode in ["--stream", "--no-stream"] {
            let ran = home.caravan(&["complete", mode, "What is the capital of France?"]);
            assert_has(&ran.success().stdout, "Paris");
        }
    }
}
