//! Making a signed call valid. Whatever the scheme, the code ends up handing a hash and a
//! signature to `ecrecover`, so that hash is signed and put where that signature came from.

use alloy_consensus::crypto::secp256k1::sign_message;
use alloy_primitives::B256;
use memchr::memmem::find;

use super::Step;
use super::actors::people;

/// Signs `step`, given the input that it `asked` of `ecrecover`. The signer is the first actor with
/// a key that the calldata names, or else the sender.
pub(super) fn sign(step: &Step, asked: &[u8]) -> Option<Step> {
    let [hash, v, r, s] = [0, 32, 64, 96].map(|at| asked.get(at..at + 32));
    let named = people()
        .iter()
        .filter_map(|actor| Some((find(&step.input, &actor.address[..])?, actor)))
        .min_by_key(|(at, _)| *at);
    let signer = named
        .map(|(_, actor)| actor)
        .or(people().iter().find(|actor| actor.address == step.from))?;
    let signature = sign_message(signer.key?, B256::from_slice(hash?)).ok()?;

    let mut input = step.input.to_vec();
    let r_at = find(&input, r?).filter(|_| r != Some(&[0; 32]))?;
    let s_at = r_at + 32 + find(&input[r_at + 32..], s?)?;
    // As separate arguments the order is `v, r, s`, while packed bytes have `v` last.
    let v_at = if input.get(r_at.wrapping_sub(32)..r_at).is_some_and(|word| Some(word) == v) {
        r_at - 1
    } else {
        s_at + 32
    };
    *input.get_mut(v_at)? = 27 + u8::from(signature.v());
    input[r_at..r_at + 32].copy_from_slice(&signature.r().to_be_bytes::<32>());
    input[s_at..s_at + 32].copy_from_slice(&signature.s().to_be_bytes::<32>());
    (input != step.input[..]).then(|| Step { input: input.into(), ..step.clone() })
}
