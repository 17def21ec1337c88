use std::borrow::Cow;

use bytes::BufMut;
use fastrand::Rng;

use super::frame::{FRAME_BYTES_MAX, Malformed, take_batch_entry};
use super::hmac::Macs;
use super::signature::{Credentials, is_claimed};
use super::write::VERSION;
use super::{Encoding, Frame, FrameWriter};

const ENCODINGS: [Encoding; 2] = [Encoding::Json, Encoding::Binary];

fn text(random: &mut Rng) -> Cow<'static, str> {
    let letter = |random: &mut Rng| match random.u8(..4) {
        0 => random.choice(['"', '\\', '\0', '\x01', '\x02', '\n', '\x7f', '}']).unwrap(),
        1 => random.char(..),
        _ => random.alphanumeric(),
    };
    (0..random.usize(..40)).map(|_| letter(random)).collect()
}

fn any_frame(random: &mut Rng, encoding: Encoding) -> Frame<'static> {
    Frame {
        encoding,
        code: random.i16(..).into(),
        language: "OTHER",
        version: VERSION.into(),
        opaque: random.i32(..),
        flag: random.i32(..),
        remark: text(random),
        fields: (0..random.usize(..20)).map(|_| (text(random), text(random))).collect(),
        body: (0..random.usize(..200)).map(|_| random.u8(..)).collect(),
    }
}

fn bytes_of(frame: &Frame<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.write(&mut bytes);
    bytes
}

/// A frame around a header, without the writer's help.
fn framed(encoding: u8, header: &[u8], body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.put_u32((4 + header.len() + body.len()) as u32);
    bytes.put_u8(encoding);
    bytes.put_uint(header.len() as u64, 3);
    [&bytes, header, body].concat()
}

fn parsed(mut bytes: &[u8]) -> Result<Frame<'static>, Malformed> {
    Frame::take(&mut bytes).map(|frame| frame.unwrap().into_owned())
}

#[test]
fn a_stream_in_both_encodings_reads_back_however_it_is_cut() {
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let sent = Vec::from_iter((0..6).map(|index| any_frame(random, ENCODINGS[index % 2])));
        let mut stream = Vec::new();
        sent.iter().for_each(|frame| frame.write(&mut stream));
        let (mut taken, mut arrived, mut received) = (0, 0, Vec::new());
        while arrived < stream.len() {
            arrived = stream.len().min(arrived + random.usize(1..300));
            let mut rest = &stream[taken..arrived];
            while let Some(frame) = Frame::take(&mut rest).unwrap() {
                received.push(frame);
            }
            taken = arrived - rest.len();
        }
        assert_eq!((received, taken), (sent, stream.len()), "seed {seed}");
    }
}

#[test]
fn numbers_and_displayed_values_are_written_as_text() {
    for encoding in ENCODINGS {
        let mut bytes = Vec::new();
        let mut writer = FrameWriter::new(&mut bytes, encoding, (0, 1, 1), "");
        writer.number("least", i64::MIN);
        writer.display("shown", format_args!("\"{}\"\x01", 7));
        writer.finish(0);
        let reply = parsed(&bytes).unwrap();
        assert_eq!(reply.field("least"), Some("-9223372036854775808"));
        assert_eq!(reply.field("shown"), Some("\"7\"\x01"));
        assert!(reply.is_reply());
    }
}

#[test]
fn headers_are_read_as_other_clients_write_them() {
    let json = br#"{"code":310,"extFields":{"e":3,"m":false,"l":null,"i":"A\u0001\u00e9"},"flag":2,
        "language":"GO","opaque":-7,"remark":null,"serializeTypeCurrentRPC":"JSON","version":317}"#;
    let binary = [
        &b"\x01\x36\x09\x01\x3d\xff\xff\xff\xf9\0\0\0\x02\0\0\0\0\0\0\0\x26"[..],
        b"\0\x01e\0\0\0\x013\0\x01m\0\0\0\x05false\0\x01l\0\0\0\0\0\x01i\0\0\0\x04A\x01\xc3\xa9",
    ];
    for (encoding, header) in [(0, &json[..]), (1, &binary.concat())] {
        let frame = parsed(&framed(encoding, header, b"body")).unwrap();
        let Frame { code, language, version, opaque, flag, .. } = frame;
        assert_eq!((code, language, version, opaque, flag), (310, "GO", 317, -7, 2));
        let fields = ["e", "m", "l", "i"].map(|name| frame.field(name));
        assert_eq!(fields, [Some("3"), Some("false"), None, Some("A\x01é")]);
        assert_eq!(&*frame.body, b"body");
    }
}

#[test]
fn the_compact_parser_takes_a_client_s_header_and_never_disagrees_with_the_general_one() {
    let header = r#"{"code":310,"extFields":{"b":"é-topic","i":"TAGS\u0001a\u0002"},"flag":0,"language":"JAVA","opaque":-10,"remark":"","serializeTypeCurrentRPC":"JSON","version":515}"#;
    assert!(Frame::from_compact_json(header).is_some());
    let pieces =
        ["\"", "\\", "0", "-", ",", "}", "{", " ", "\x1f", ".", "", "\"flag\":1,", "9999999999"];
    let mut agreed = 0;
    for ((at, letter), piece) in
        header.char_indices().flat_map(|place| pieces.map(|piece| (place, piece)))
    {
        for end in [at, at + letter.len_utf8()] {
            let text = [&header[..at], piece, &header[end..]].concat();
            if let Some(frame) = Frame::from_compact_json(&text) {
                assert_eq!(Frame::from_any_json(&text), Ok(frame), "{text}");
                agreed += 1;
            }
        }
    }
    assert!(agreed > 1000, "{agreed}");
}

#[test]
fn what_is_no_frame_is_named() {
    let largest = (FRAME_BYTES_MAX as u32 - 4).to_be_bytes();
    assert_eq!(Frame::take(&mut &largest[..]), Ok(None));
    let crowded =
        |encoding| Frame { encoding, fields: vec![Default::default(); 129], ..Frame::new(1) };
    let cases = [
        (b"\0\xff\xff\xfd".to_vec(), Malformed::Length(FRAME_BYTES_MAX as u64 + 1)),
        (b"\0\0\0\x03".to_vec(), Malformed::Length(7)),
        (b"\x16\x03\x01\x02".to_vec(), Malformed::Tls),
        (b"\0\0\0\x05\0\0\0\x02{".to_vec(), Malformed::HeaderLength(2)),
        (framed(0, &[b' '; (256 << 10) + 1], b""), Malformed::HeaderLength((256 << 10) + 1)),
        (framed(2, b"{}", b""), Malformed::Encoding(2)),
        (framed(1, &[0; 20], b"\0"), Malformed::Binary),
        (bytes_of(&crowded(Encoding::Binary)), Malformed::Binary),
    ];
    cases.into_iter().for_each(|(bytes, flaw)| assert_eq!(parsed(&bytes), Err(flaw)));
    let headers: [&[u8]; 4] = [
        b"{}",
        b"{\"code\":1}x",
        b"{\"code\":1,\"remark\":\"\xff\"}",
        b"{\"code\":1,\"extFields\":{\"a\":[]}}",
    ];
    let frames = headers.map(|header| framed(0, header, b""));
    for bytes in frames.iter().chain([&bytes_of(&crowded(Encoding::Json))]) {
        assert!(matches!(parsed(bytes), Err(Malformed::Json(_))), "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_batch_entry_is_taken_whole_or_not_at_all() {
    let entry = b"\0\0\0\x1c\0\0\0\0\0\0\0\0\xff\xff\xff\xfe\0\0\0\x03abc\0\x03k\x01v";
    let mut batch = &[&entry[..], b"next"].concat()[..];
    assert_eq!(take_batch_entry(&mut batch), Some((-2, &b"abc"[..], &b"k\x01v"[..])));
    assert_eq!(batch, b"next");
    (0..entry.len()).for_each(|cut| assert_eq!(take_batch_entry(&mut &entry[..cut]), None));
}

fn passes(credentials: &Credentials, request: &Frame<'_>) -> bool {
    let mut macs = Macs::default();
    credentials.start_checking(&mut macs, request);
    is_claimed(&macs.finish()[0], request)
}

#[test]
fn a_signature_covers_the_values_in_the_order_of_their_names_and_the_body() {
    // RFC 2202's second case is the HMAC of "what do ya want for nothing?" under "Jefe".
    let credentials = Credentials::new("what ", "Jefe");
    for encoding in ENCODINGS {
        let request = Frame { encoding, ..Frame::new(10) };
        let mut request = request.with("b", "want ").with("a", "do ya ").with_body("for nothing?");
        credentials.sign(&mut request);
        let request = parsed(&bytes_of(&request)).unwrap();
        assert_eq!(request.field("Signature"), Some("7/zfauXrL6LSdBbV8YTfnCWafHk="));
        assert!(passes(&credentials, &request));
        assert!(!passes(&Credentials::new("what ", "jefe"), &request));
        assert!(!passes(&credentials, &request.clone().with("c", "more")));
        assert!(!passes(&credentials, &request.clone().with_body("for nothing!")));
        for forged in ["", "7/zfauXrL6LSdBbV", "not base64"] {
            let mut request = request.clone();
            request.fields.last_mut().unwrap().1 = forged.into();
            assert!(!passes(&credentials, &request), "{forged}");
        }
    }
}
