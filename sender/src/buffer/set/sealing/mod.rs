//! Turns pending rows into frames, and frames into pending rows.

mod flush;
pub mod sealer;
