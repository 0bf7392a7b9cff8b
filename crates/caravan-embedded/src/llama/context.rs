//! One sequence of tokens being computed: its cache, its threads and its latest logits.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use llama_cpp_sys_2 as sys;

use super::{LOGGED_ERROR, Model, Token, logged_error};
use crate::task::Task;
use crate::{Error, Result};

const SEQUENCE: sys::llama_seq_id = 0;

/// How much of the state to copy.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Whole = 0,
    /// Only what cannot be rolled back (`LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY`).
    Recurrent = 1,
}

pub(crate) struct Context {
    raw: NonNull<sys::llama_context>,
    pool: *mut sys::ggml_threadpool,
    model: Arc<Model>,
}

// SAFETY: neither a context nor its pool is tied to a thread, and every use takes `&mut self`.
unsafe impl Send for Context {}

impl Context {
    /// The most tokens that one call of [`Self::decode`] takes.
    pub(crate) const BATCH: usize = 512;

    /// A context with room for `capacity` tokens.
    pub(crate) fn new(model: Arc<Model>, capacity: usize, threads: usize) -> Result<Self> {
        LOGGED_ERROR.take();
        // SAFETY: the context keeps the model alive, and owns the pool that it is given.
        unsafe {
            let mut params = sys::llama_context_default_params();
            params.n_ctx = capacity.max(Self::BATCH) as u32;
            (params.n_batch, params.n_ubatch) = (Self::BATCH as u32, Self::BATCH as u32);
            (params.n_threads, params.n_threads_batch) = (threads as i32, threads as i32);
            let raw = NonNull::new(sys::llama_init_from_model(model.raw.as_ptr(), params))
                .ok_or_else(|| {
                    Error::Engine(format!("no room for {capacity} tokens: {}", logged_error()))
                })?;
            let pool =
                sys::ggml_threadpool_new(&mut sys::ggml_threadpool_params_default(threads as i32));
            sys::llama_attach_threadpool(raw.as_ptr(), pool, pool);
            Ok(Self { raw, pool, model })
        }
    }

    /// Appends tokens. After an error the context must be rolled back or cleared.
    pub(crate) fn decode(&mut self, tokens: &[Token], task: &Task) -> Result<()> {
        unsafe extern "C" fn cancelled(task: *mut c_void) -> bool {
            // SAFETY: `decode` passes its task and withdraws it before it returns.
            unsafe { &*task.cast::<Task>() }.is_cancelled()
        }

        assert!(tokens.len() <= Self::BATCH);
        LOGGED_ERROR.take();
        let raw = self.raw.as_ptr();
        // SAFETY: llama.cpp only reads the tokens, and checks that each is in the vocabulary.
        let status = unsafe {
            sys::llama_set_abort_callback(
                raw,
                Some(cancelled),
                ptr::from_ref(task).cast_mut().cast(),
            );
            let batch =
                sys::llama_batch_get_one(tokens.as_ptr().cast_mut().cast(), tokens.len() as i32);
            let status = sys::llama_decode(raw, batch);
            sys::llama_set_abort_callback(raw, None, ptr::null_mut());
            status
        };
        match status {
            0 => Ok(()),
            2 => Err(Error::Cancelled),
            _ => Err(Error::Engine(logged_error())),
        }
    }

    /// The model's score for each token that could follow the last one decoded.
    pub(crate) fn logits(&mut self) -> Result<&[f32]> {
        // SAFETY: a row has one score for each token, and stays until the context is next changed.
        unsafe {
            let row = NonNull::new(sys::llama_get_logits_ith(self.raw.as_ptr(), -1));
            let row = row.ok_or_else(|| Error::Engine(logged_error()))?;
            Ok(std::slice::from_raw_parts(row.as_ptr(), self.model.vocab_size() as usize))
        }
    }

    /// Keeps only the first `length` tokens. False if the cache cannot go back that far.
    pub(crate) fn truncate(&mut self, length: usize) -> bool {
        let sliding = self.model.sliding_window();
        // SAFETY: the context is alive, and llama.cpp accepts a null memory.
        unsafe {
            let memory = sys::llama_get_memory(self.raw.as_ptr());
            let oldest = sys::llama_memory_seq_pos_min(memory, SEQUENCE).max(0) as usize;
            let slid_past = sliding > 0
                && !self.model.is_recurrent()
                && oldest > (length + 1).saturating_sub(sliding);
            !slid_past && sys::llama_memory_seq_rm(memory, SEQUENCE, length as i32, -1)
        }
    }

    pub(crate) fn clear(&mut self) {
        // SAFETY: the context is alive, and llama.cpp accepts a null memory.
        unsafe { sys::llama_memory_clear(sys::llama_get_memory(self.raw.as_ptr()), true) }
    }

    pub(crate) fn state_size(&mut self, part: Part) -> usize {
        // SAFETY: the context is alive.
        unsafe { sys::llama_state_seq_get_size_ext(self.raw.as_ptr(), SEQUENCE, part as u32) }
    }

    pub(crate) fn state(&mut self, part: Part) -> Vec<u8> {
        let mut state = vec![0; self.state_size(part)];
        // SAFETY: llama.cpp writes at most `state.len()` bytes.
        let written = unsafe {
            sys::llama_state_seq_get_data_ext(
                self.raw.as_ptr(),
                state.as_mut_ptr(),
                state.len(),
                SEQUENCE,
                part as u32,
            )
        };
        state.truncate(written);
        state
    }

    /// Replaces the state. After a failure the context must be cleared.
    pub(crate) fn restore(&mut self, state: &[u8], part: Part) -> bool {
        // SAFETY: llama.cpp reads at most `state.len()` bytes.
        unsafe {
            sys::llama_state_seq_set_data_ext(
                self.raw.as_ptr(),
                state.as_ptr(),
                state.len(),
                SEQUENCE,
                part as u32,
            ) > 0
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: both are ours, and the pool outlives the context that uses it.
        unsafe {
            sys::llama_free(self.raw.as_ptr());
            sys::ggml_threadpool_free(self.pool);
        }
    }
}
