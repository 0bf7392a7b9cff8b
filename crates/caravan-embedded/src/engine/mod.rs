//! Runs one copy of a model on threads of its own, with one request at a time in each context.
//!
//! A context keeps its cache between requests, so a conversation that
//! grows is read once. Dropping a request's future interrupts it within one
//! tensor operation and leaves the engine ready for the next.

mod calls;
mod contexts;
mod draft;
mod generate;
mod markup;
mod output;
mod prefixes;
mod prompt;
mod room;
mod sampler;
mod schema;
mod session;
mod template;
#[cfg(test)]
mod tests;
mod turns;
mod writer;

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use self::generate::Generator;
use crate::task::{self, Done, Task};
use crate::{Error, Event, Reply, Request, Result, llama};

/// llama.cpp's tokenizer recurses on long runs of one kind of character. Untouched stack costs nothing.
const STACK_BYTES: usize = 256 << 20;
/// How long dropping an engine waits for its thread.
const SHUTDOWN: Duration = Duration::from_secs(2);

/// How to run a model.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// Threads to compute on. At 0: the usable cores, and at most 8 outside a batch job.
    pub threads: usize,
    /// Conversations to keep and answer at once, each on its share of the threads.
    /// There is always one, and no more than memory has room for.
    pub contexts: usize,
    /// Tokens that prompt and reply may take together. By default, the model's own
    /// limit, at most 32,768, and less if memory is short.
    pub window: Option<usize>,
    /// Layers to put on the GPU, in a build for one. By default, as many as fit.
    pub gpu_layers: Option<usize>,
    /// Where to keep the state of [`Request::fixed`] messages. By default it is not kept.
    pub prefix_dir: Option<PathBuf>,
}

type Job = (Request, Task, Done<Reply>);

/// A loaded model.
#[derive(Debug)]
pub struct Engine {
    // Dropped first, which ends the thread that `_running` then waits for.
    jobs: mpsc::Sender<Job>,
    _running: Running,
    facts: Facts,
}

/// What a loaded model is, and what the machine allows it.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Facts {
    /// The tokens that prompt and reply may take together.
    pub window: usize,
    /// How many of [`Options::contexts`] it has.
    pub contexts: usize,
    /// The numbers in its weights.
    pub parameters: u64,
    /// Whether its chat template has a format for tools and calls.
    pub takes_tools: bool,
    /// Whether a call's grammar holds all of its schema but a `pattern`. In a format that is not JSON, it
    /// holds at most the names and types of top-level properties.
    pub enforces_schemas: bool,
    /// The vector instructions that it computes with, such as `avx512_vnni`.
    pub instructions: &'static str,
}

/// Waits when dropped, so that llama.cpp is not still at work while the process exits.
#[derive(Debug)]
struct Running(Mutex<mpsc::Receiver<()>>);

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(ended) = self.0.get_mut() {
            let _ = ended.recv_timeout(SHUTDOWN);
        }
    }
}

impl Engine {
    /// Loads a GGUF file.
    pub async fn load(path: &Path, options: Options) -> Result<Self> {
        let (alive, ended) = mpsc::channel();
        let running = Running(Mutex::new(ended));
        let (jobs, queue) = mpsc::channel();
        let (task, loaded, watcher) = task::channel();
        let path = path.to_owned();
        worker()
            .spawn(move || serve(&path, &options, &task, loaded, queue, alive))
            .map_err(|error| Error::Engine(format!("cannot start its thread: {error}")))?;
        let facts = watcher.follow(|_| {}).await?;
        Ok(Self { jobs, _running: running, facts })
    }

    /// What the model is.
    pub fn facts(&self) -> Facts {
        self.facts
    }

    /// Writes the next turn, and streams it and the reading of the prompt to `report`.
    pub async fn generate(&self, request: Request, report: impl FnMut(Event)) -> Result<Reply> {
        let (task, done, watcher) = task::channel();
        // If the thread is gone the job is dropped, and the watcher says so.
        let _ = self.jobs.send((request, task, done));
        watcher.follow(report).await
    }
}

fn worker() -> thread::Builder {
    thread::Builder::new().name("embedded-engine".into()).stack_size(STACK_BYTES)
}

/// The engine's first thread, which outlives the others. `alive` is dropped when it has nothing more to do.
fn serve(
    path: &Path,
    options: &Options,
    task: &Task,
    loaded: Done<Facts>,
    queue: mpsc::Receiver<Job>,
    alive: mpsc::Sender<()>,
) {
    let pending = Rc::new(Cell::new(Some((loaded, alive))));
    let on_abort = {
        let (pending, path) = (Rc::clone(&pending), path.to_owned());
        move |check| {
            if let Some((loaded, _alive)) = pending.take() {
                let reason = format!("it is damaged or llama.cpp does not support it ({check})");
                let _ = loaded.send(Err(Error::Load { path, reason }));
            }
        }
    };
    let generator = llama::surviving_abort(on_abort, || Generator::load(path, options, task));
    let Some((loaded, _alive)) = pending.take() else { return };
    let (generator, contexts) = match generator {
        Ok(parts) => parts,
        Err(error) => return drop(loaded.send(Err(error))),
    };
    let _ = loaded.send(Ok(generator.facts));

    let queue = Mutex::new(queue);
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
    let work = || {
        while let Some((request, task, done)) = next() {
            let generate = |session: &mut _| generator.generate(&request, session, &task);
            let _ = done.send(contexts.lend(&request.conversation, generate));
        }
    };
    thread::scope(|scope| {
        for _ in 1..contexts.at_once {
            // Without it, more requests wait their turn.
            let _ = worker().spawn_scoped(scope, work);
        }
        work();
    });
}
