//! RocketMQ's ACL signature: HMAC-SHA1 over the fields' values, in the order of their names, and
//! the body.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use constant_time_eq::constant_time_eq_n;
use smallvec::SmallVec;

use super::Frame;
use super::hmac::{Key, Mac, Macs};

pub const ACCESS_KEY: &str = "AccessKey";
pub const SIGNATURE: &str = "Signature";
/// Clients up to 4.9.3 add `_UNIQUE_KEY_QUERY` after they sign.
const LATE_FIELD_UNTIL_VERSION: i32 = 399;

/// A signature as it stands in a header.
pub type Signature = [u8; 28];

/// An access key and its secret, which cannot be read back.
#[derive(Clone)]
pub struct Credentials {
    pub access_key: String,
    key: Key,
}

impl Credentials {
    pub fn new(access_key: &str, secret: &str) -> Self {
        Self { access_key: access_key.to_owned(), key: Key::new(secret.as_bytes()) }
    }

    /// Starts the MAC of `body` and of those `fields` whose names `is_signed` holds for.
    #[inline]
    pub fn start<T: AsRef<str>>(
        &self,
        macs: &mut Macs,
        (fields, body): (&[(T, T)], &[u8]),
        is_signed: impl Fn(&str) -> bool,
    ) {
        // A first letter over an index sorts as one number, and decides nearly every comparison.
        let field = |place: u32| &fields[(place & 0xFF_FFFF) as usize];
        let name = |place: u32| field(place).0.as_ref();
        let mut order = SmallVec::<u32, 32>::new();
        for (index, (name, _)) in (0..).zip(fields).filter(|it| is_signed(it.1.0.as_ref())) {
            order.push(u32::from(name.as_ref().bytes().next().unwrap_or(0)) << 24 | index);
        }
        let is_alike = |one: &u32, other: &u32| one >> 24 == other >> 24;
        order.sort_unstable();
        for alike in order.chunk_by_mut(is_alike).filter(|alike| alike.len() > 1) {
            alike.sort_by_key(|&place| name(place));
        }
        // Java writes the fields of a signed send or pull twice into a binary header. A repeat
        // with another value stays in, and so fails.
        let value = |place: u32| field(place).1.as_ref();
        order.dedup_by(|one, other| {
            is_alike(one, other) && (name(*one), value(*one)) == (name(*other), value(*other))
        });
        macs.add(self.key, order.iter().map(|&place| value(place).as_bytes()), body);
    }

    /// Adds the access key and the signature to a finished request.
    pub fn sign(&self, request: &mut Frame<'_>) {
        request.fields.push((ACCESS_KEY.into(), self.access_key.clone().into()));
        let mut macs = Macs::default();
        self.start(&mut macs, (&request.fields, &request.body), |_| true);
        let signature = String::from_iter(spell(&macs.finish()[0]).map(char::from));
        request.fields.push((SIGNATURE.into(), signature.into()));
    }

    /// Starts the MAC that `request` [claims](is_claimed) if it was signed with this secret.
    #[inline]
    pub fn start_checking(&self, macs: &mut Macs, request: &Frame<'_>) {
        self.start(macs, (&request.fields, &request.body), |name| match name {
            SIGNATURE => false,
            "_UNIQUE_KEY_QUERY" => request.version > LATE_FIELD_UNTIL_VERSION,
            "SecurityToken" => request.language != "GO",
            _ => true,
        });
    }
}

#[inline]
pub fn spell(mac: &Mac) -> Signature {
    let mut signature = Signature::default();
    BASE64_STANDARD.encode_slice(mac, &mut signature).expect("it fits");
    signature
}

/// Whether `mac` is the signature that `request` carries.
#[inline]
pub fn is_claimed(mac: &Mac, request: &Frame<'_>) -> bool {
    let claimed = request.field(SIGNATURE).unwrap_or_default().as_bytes().try_into();
    claimed.is_ok_and(|claimed| constant_time_eq_n(claimed, &spell(mac)))
}
