//! RocketMQ's ACL signature: HMAC-SHA1 over the fields' values, in the order of their names, and
//! the body.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;
use smallvec::SmallVec;

use super::Frame;

pub const ACCESS_KEY: &str = "AccessKey";
const SIGNATURE: &str = "Signature";
/// Clients up to 4.9.3 add `_UNIQUE_KEY_QUERY` after they sign.
const LATE_FIELD_UNTIL_VERSION: i32 = 399;
const BLOCK_BYTES: usize = 64;
/// Each step of SHA-1 waits for the one before. With this many hashes taking turns block by block,
/// the processor overlaps them, and each takes half the time.
pub const CHECKS_AT_ONCE: usize = 4;

/// An access key and its secret, which cannot be read back.
#[derive(Clone)]
pub struct Credentials {
    pub access_key: String,
    keyed: Hmac<Sha1>,
}

/// A signature that is being worked out.
pub struct Check<'a> {
    hash: Hmac<Sha1>,
    /// What is left of the body. The hash has had whole blocks so far, unless this is empty.
    rest: &'a [u8],
    claimed: &'a str,
}

impl Credentials {
    pub fn new(access_key: &str, secret: &str) -> Self {
        let keyed = Hmac::new_from_slice(secret.as_bytes()).expect("HMAC takes any key");
        Self { access_key: access_key.to_owned(), keyed }
    }

    fn begin<'a>(&self, frame: &'a Frame<'_>, is_unsigned: impl Fn(&str) -> bool) -> Check<'a> {
        let signed = frame.fields.iter().filter(|field| !is_unsigned(&field.0));
        let mut fields: SmallVec<[_; 24]> = signed.collect();
        // First letters decide nearly every comparison, and need no call.
        let initial = |field: &(Cow<'_, str>, _)| field.0.as_bytes().first().copied();
        fields.sort_by(|one, other| {
            initial(one).cmp(&initial(other)).then_with(|| one.0.cmp(&other.0))
        });
        // Java writes the fields of a signed send or pull twice into a binary header. A repeat
        // with another value stays in, and so fails.
        fields.dedup_by(|one, other| initial(one) == initial(other) && one == other);
        // One call costs less than one for each of a dozen short values.
        let mut start = Vec::with_capacity(8 * BLOCK_BYTES);
        fields.iter().for_each(|field| start.extend_from_slice(field.1.as_bytes()));
        let lacking = start.len().next_multiple_of(BLOCK_BYTES) - start.len();
        let (filling, rest) = frame.body.split_at(lacking.min(frame.body.len()));
        start.extend_from_slice(filling);
        let claimed = frame.field(SIGNATURE).unwrap_or_default();
        Check { hash: self.keyed.clone().chain_update(&start), rest, claimed }
    }

    /// Adds the access key and the signature to a finished request.
    pub fn sign(&self, request: &mut Frame<'_>) {
        request.fields.push((ACCESS_KEY.into(), self.access_key.clone().into()));
        let Check { hash, rest, .. } = self.begin(request, |_| false);
        let signature = hash.chain_update(rest).finalize().into_bytes();
        request.fields.push((SIGNATURE.into(), BASE64_STANDARD.encode(signature).into()));
    }

    /// Starts to check whether `request` was signed with this secret.
    pub fn check<'a>(&self, request: &'a Frame<'_>) -> Check<'a> {
        self.begin(request, |name| match name {
            SIGNATURE => true,
            "_UNIQUE_KEY_QUERY" => request.version <= LATE_FIELD_UNTIL_VERSION,
            "SecurityToken" => request.language == "GO",
            _ => false,
        })
    }
}

impl Check<'_> {
    /// Hashes as much of each body as all of them have. Leaving this out changes no verdict.
    pub fn advance_together(checks: &mut [&mut Self]) {
        let shortest = checks.iter().map(|check| check.rest.len()).min().unwrap_or(0);
        for _ in 0..shortest / BLOCK_BYTES {
            for check in &mut *checks {
                let (block, rest) = check.rest.split_at(BLOCK_BYTES);
                check.hash.update(block);
                check.rest = rest;
            }
        }
    }

    pub fn passes(self) -> bool {
        let mut signature = [0; 32];
        BASE64_STANDARD.decode_slice(self.claimed, &mut signature).is_ok_and(|length| {
            self.hash.chain_update(self.rest).verify_slice(&signature[..length]).is_ok()
        })
    }
}
