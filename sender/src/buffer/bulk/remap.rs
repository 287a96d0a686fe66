//! Turns a batch's symbol codes into ids, and remembers them for the dictionary's next batch.

use std::fmt::Debug;
use std::sync::Weak;

use bumpalo::Bump;
use qwp_protocol::varint::Short;

use crate::batch::Texts;
use crate::buffer::interner::Interner;
use crate::buffer::lane::Lane;

/// With more dictionaries than this in use, some have their symbols looked up once a batch.
const MOST_REMAPS: usize = 128;

#[derive(Debug, Default)]
pub(in crate::buffer) struct Remaps(Vec<Remap>);

#[derive(Debug)]
struct Remap {
    dictionary: Weak<dyn Debug + Send + Sync>,
    /// By code; the default for one not met yet.
    ids: Vec<Short>,
    /// The codes met, so that starting over costs no more than meeting them did.
    met: Vec<u32>,
}

impl Interner {
    /// Appends the ids of `codes` to `lane`, and defines those that are new.
    pub(super) fn append_coded<'a>(
        &mut self,
        arena: &'a Bump,
        lane: &mut Lane<'a>,
        dictionary: &dyn Texts,
        mut codes: &[u32],
    ) {
        let mut remaps = std::mem::take(&mut self.remaps);
        let remap = remaps.of(dictionary);
        // An id takes up to three bytes, and is stored as four.
        lane.append(arena, 3 * codes.len() + 1, |spare| {
            let mut len = 0;
            loop {
                (codes, len) = write_known(&remap.ids, codes, spare, len);
                let Some(&code) = codes.first() else { return len };
                remap.learn(code, self.intern(dictionary.text(code).unwrap_or_default()));
            }
        });
        self.remaps = remaps;
    }
}

/// Writes ids into `out` from `len` on, up to the first code that has none. Returns the codes that
/// are left, and the new length.
#[inline]
fn write_known<'c>(
    ids: &[Short],
    codes: &'c [u32],
    out: &mut [u8],
    mut len: usize,
) -> (&'c [u32], usize) {
    for (index, &code) in codes.iter().enumerate() {
        let Some((bytes, used @ 1..)) = ids.get(code as usize).map(|id| id.padded()) else {
            return (&codes[index..], len);
        };
        out[len..len + bytes.len()].copy_from_slice(&bytes);
        len += used;
    }
    (&[], len)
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
