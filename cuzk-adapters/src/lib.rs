//! Thin clients of a running daemon that speak Lotus's and damocles's protocols.

#![forbid(unsafe_code)]
