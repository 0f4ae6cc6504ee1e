//! Recognises a compressed file, so that an error can say how to unpack it.

/// The command that unpacks a file which starts with these bytes, if it is compressed.
pub fn compression(start: &[u8]) -> Option<&'static str> {
    match infer::get(start)?.extension() {
        "gz" => Some("gunzip"),
        "xz" => Some("unxz"),
        "bz2" => Some("bunzip2"),
        "zst" => Some("unzstd"),
        "lz4" => Some("unlz4"),
        "zip" => Some("unzip"),
        "7z" => Some("7z x"),
        _ => None,
    }
}
