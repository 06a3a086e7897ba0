//! Turning files into text.

use actuator_api::text::{decode, decode_concatenated, decode_str};

#[test]
fn text_is_the_same_in_every_encoding() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let clean: String =
            (0..rng.usize(..20)).filter_map(|_| rng.choice(['a', 'é', '\n', '\r', '🦀'])).collect();
        let marked = format!("\u{feff}{clean}");
        let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
        let files: [Vec<u8>; 4] = [
            clean.clone().into(),
            marked.clone().into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for bytes in files {
            assert_eq!(decode(&bytes).unwrap(), clean, "{bytes:?}");
        }
        assert_eq!([decode_str(&marked), decode_str(&clean)], [&clean; 2]);
    }
}

#[test]
fn only_joined_files_lose_a_later_bom() {
    let joined = "\u{feff}a\n\u{feff}b\n".as_bytes();
    assert_eq!(decode_concatenated(joined).unwrap(), "a\nb\n");
    assert_eq!(decode(joined).unwrap(), "a\n\u{feff}b\n");
}

#[test]
fn malformed_bytes_are_refused_with_their_line() {
    let latin1 = b"a\ncaf\xe9\n";
    let half_a_unit = b"\xff\xfe\n\0a";
    let lone_surrogate = b"\xfe\xff\0\n\xd8\0\0a";
    for bytes in [&latin1[..], half_a_unit, lone_surrogate] {
        let error = decode(bytes).unwrap_err().to_string();
        assert_eq!(error, "line 2: is not UTF-8 text; save the file as UTF-8");
    }
}
