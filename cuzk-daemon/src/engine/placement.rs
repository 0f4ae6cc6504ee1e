//! Words where a loaded key lies.

use bytesize::ByteSize;

/// Where a key is, from its bytes on the device, in host memory and in its file.
pub fn describe_placement(bytes: [u64; 3]) -> String {
    let places = bytes
        .into_iter()
        .zip(["on the GPU", "in host memory", "read from its file"]);
    let places = places
        .filter(|&(bytes, _)| bytes > 0)
        .map(|(bytes, place)| format!("{} {place}", ByteSize(bytes)));
    places.collect::<Vec<_>>().join(", ")
}
