//! The bridge itself. The kernels are tested through `cuzk-gpu`.

#[cfg(feature = "cuda")]
mod cuda {
    use cuzk_ffi::{device_info, CudaErrorKind, Curve, DeviceBuffer, PinnedBuffer, Stream};

    /// Holds with a GPU and without a driver: the program starts, and exceptions become errors.
    #[test]
    fn a_device_that_does_not_exist_is_an_error() {
        let error = device_info(9999).unwrap_err();
        assert_eq!(error.kind(), CudaErrorKind::Unavailable, "{error}");
        let error = error.to_string();
        assert!(
            error.starts_with("CUDA failed while selecting the device: "),
            "{error}"
        );
        assert!(Stream::new(9999).is_err() && DeviceBuffer::new(9999, 1).is_err());
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn gpu_small_copies_and_refusals() {
        let stream = Stream::new(0).unwrap();
        let buffer = DeviceBuffer::new(0, 96).unwrap();
        let mut pinned = PinnedBuffer::new(0, 3).unwrap();
        pinned.bytes_mut().copy_from_slice(&[1, 2, 3]);
        stream.fill(buffer.slice(), 9).unwrap();
        stream
            .upload(buffer.slice().get(1..96).unwrap(), pinned.bytes())
            .unwrap();

        let slice = buffer.slice();
        for refusal in [
            stream.upload(slice, &[0; 97]),
            stream.ntt(Curve::G1, slice, slice, false),
            slice.get(90..97).map(drop),
            slice.split_at(97).map(drop),
        ] {
            assert_eq!(refusal.unwrap_err().kind(), CudaErrorKind::WrongCall);
        }
        let too_large = DeviceBuffer::new(0, 1 << 50).map(drop).unwrap_err();
        assert_eq!(too_large.kind(), CudaErrorKind::OutOfMemory);

        let mut back = [0; 5];
        stream.download(&mut back, buffer.slice()).unwrap();
        assert_eq!(back, [9, 1, 2, 3, 9]);
    }
}
