//! Tests the example on tiny models that the tests write.

mod chat;
mod tokenizer;
