//! Turns a checkpoint's numbers into ggml's types.

use std::ptr;

use llama_cpp_sys_2 as sys;

/// Quantizes `numbers`, a multiple of 32 of them, to Q8_0.
pub(crate) fn quantize(numbers: &[f32]) -> Vec<u8> {
    assert!(numbers.len().is_multiple_of(32));
    // Blocks hold a 16-bit scale, so they are written to aligned memory first.
    let mut blocks = vec![0u16; numbers.len() / 32 * 17];
    // SAFETY: `blocks` has 34 bytes for every 32 numbers, and any `u16` is two valid bytes.
    unsafe {
        let (from, to) = (numbers.as_ptr(), blocks.as_mut_ptr().cast());
        sys::ggml_quantize_chunk(
            sys::GGML_TYPE_Q8_0,
            from,
            to,
            0,
            1,
            numbers.len() as i64,
            ptr::null(),
        );
        blocks.align_to::<u8>().1.to_vec()
    }
}

/// Widens little-endian 16-bit floats.
pub(crate) fn widen(bytes: &[u8], format: Half) -> Vec<f32> {
    let mut halves = vec![0u16; bytes.len() / 2];
    let mut numbers = vec![0f32; halves.len()];
    // SAFETY: both buffers hold `count` items, and the copy fills no more than `halves`.
    unsafe {
        ptr::copy_nonoverlapping(bytes.as_ptr(), halves.as_mut_ptr().cast(), halves.len() * 2);
        let (from, to, count) = (halves.as_ptr(), numbers.as_mut_ptr(), halves.len() as i64);
        match format {
            Half::Brain => sys::ggml_bf16_to_fp32_row(from.cast(), to, count),
            Half::Ieee => sys::ggml_fp16_to_fp32_row(from, to, count),
        }
    }
    numbers
}

#[derive(Clone, Copy)]
pub(crate) enum Half {
    Brain,
    Ieee,
}
