mod circuits;
mod derivation;
mod file;
mod keys;
mod proofs;
