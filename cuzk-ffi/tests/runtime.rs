//! The bridge itself. The kernels are tested through `cuzk-gpu`.

#[cfg(feature = "cuda")]
mod cuda {
    use cuzk_ffi::{device_info, Buffer, Curve, PinnedBuffer, Stream};

    /// Holds with a GPU and without a driver: the program starts, and exceptions become errors.
    #[test]
    fn a_device_that_does_not_exist_is_an_error() {
        let error = device_info(9999).unwrap_err().to_string();
        assert!(
            error.starts_with("CUDA failed while selecting the device: "),
            "{error}"
        );
        assert!(Stream::new(9999).is_err() && Buffer::new(9999, 1).is_err());
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn gpu_small_copies_and_refusals() {
        let (stream, buffer) = (Stream::new(0).unwrap(), Buffer::new(0, 96).unwrap());
        let mut pinned = PinnedBuffer::new(0, 3).unwrap();
        pinned.bytes_mut().copy_from_slice(&[1, 2, 3]);
        stream.fill(buffer.span(), 9).unwrap();
        stream
            .upload(buffer.span().split_at(1).1, pinned.bytes())
            .unwrap();

        assert!(stream.upload(buffer.span(), &[0; 97]).is_err());
        assert!(stream
            .ntt(Curve::G1, buffer.span(), buffer.span(), false)
            .is_err());
        assert!(Buffer::new(0, 1 << 50).is_err());

        let mut back = [0; 5];
        stream.download(&mut back, buffer.span()).unwrap();
        assert_eq!(back, [9, 1, 2, 3, 9]);
    }
}
