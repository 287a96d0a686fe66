//! Turns a batch's symbol codes into ids, and remembers them for the dictionary's next batch.

use std::fmt::Debug;
use std::sync::Weak;

use bumpalo::Bump;
use qwp_protocol::varint::Short;

use super::texts::Texts;
use crate::buffer::storage::arena_vec::ArenaVec;

/// With more dictionaries than this in use, some have their symbols looked up once a batch.
const MOST_REMAPS: usize = 128;

#[derive(Debug, Default)]
pub(crate) struct Remaps(Vec<Remap>);

#[derive(Debug)]
struct Remap {
    dictionary: Weak<dyn Debug + Send + Sync>,
    /// By code; the default for one not met yet.
    ids: Vec<Short>,
    /// The codes met, so that starting over costs no more than meeting them did.
    met: Vec<u32>,
}

impl Remaps {
    /// Appends the ids of `codes` to `vec`, and has `intern` give those that it has not met.
    pub fn append<'a>(
        &mut self,
        arena: &'a Bump,
        vec: &mut ArenaVec<'a>,
        dictionary: &dyn Texts,
        mut codes: &[u32],
        mut intern: impl FnMut(&str) -> Short,
    ) {
        let remap = self.of(dictionary);
        vec.append(arena, room_for(codes.len()), |spare| {
            let mut len = 0;
            loop {
                (codes, len) = write_known(&remap.ids, codes, spare, len);
                let Some(&code) = codes.first() else { return len };
                remap.learn(code, intern(dictionary.text(code).unwrap_or_default()));
            }
        });
    }
}

/// Writes ids into `out` from `len` on, up to the first code that has none. Returns the codes that
/// are left, and the new length.
#[inline(never)]
fn write_known<'c>(
    ids: &[Short],
    mut codes: &'c [u32],
    out: &mut [u8],
    mut len: usize,
) -> (&'c [u32], usize) {
    while let Some((run, rest)) = codes.split_first_chunk::<8>()
        && let Some(used) = write_run(ids, run, &mut out[len..])
    {
        (codes, len) = (rest, len + used);
    }
    while let Some((run, rest)) = codes.split_first_chunk::<1>()
        && let Some(used) = write_run(ids, run, &mut out[len..])
    {
        (codes, len) = (rest, len + used);
    }
    (codes, len)
}

/// Returns the bytes written, unless a code has no id. The compiler unrolls it, and sees that one
/// check of the room is enough.
#[inline(always)]
fn write_run<const N: usize>(ids: &[Short], codes: &[u32; N], out: &mut [u8]) -> Option<usize> {
    let (out, mut len) = (&mut out[..room_for(N)], 0);
    for &code in codes {
        let (bytes, used) = ids.get(code as usize)?.padded();
        if used == 0 {
            return None;
        }
        out[len..len + bytes.len()].copy_from_slice(&bytes);
        len += used & 3;
    }
    Some(len)
}

/// An id takes up to three bytes, and is stored as four.
const fn room_for(ids: usize) -> usize {
    3 * ids + 1
}

impl Remaps {
    fn of(&mut self, dictionary: &dyn Texts) -> &mut Remap {
        let (remaps, dictionary) = (&mut self.0, dictionary.identity());
        if let Some(index) = remaps.iter().position(|it| it.dictionary.ptr_eq(&dictionary)) {
            return &mut remaps[index];
        }
        let dropped = remaps.iter().position(|it| it.dictionary.strong_count() == 0);
        let any = || (remaps.len() == MOST_REMAPS).then(|| fastrand::usize(..MOST_REMAPS));
        let mut remap = match dropped.or_else(any) {
            Some(index) => Remap { dictionary, ..remaps.swap_remove(index) },
            None => Remap { dictionary, ids: Vec::new(), met: Vec::new() },
        };
        remap.met.drain(..).for_each(|code| remap.ids[code as usize] = Short::default());
        let index = remaps.len();
        remaps.push(remap);
        &mut remaps[index]
    }
}

impl Remap {
    fn learn(&mut self, code: u32, id: Short) {
        if self.ids.len() <= code as usize {
            self.ids.resize(code as usize + 1, Short::default());
        }
        self.ids[code as usize] = id;
        self.met.push(code);
    }
}
