//! Timestamp compression, against a writer of single bits.

use fastrand::Rng;
use qwp_protocol::gorilla;

/// The times from `first` on whose steps, starting at `step`, change by `changes`.
fn times(first: i64, mut step: i64, changes: &[i64]) -> Vec<u8> {
    let mut times = vec![first, first.wrapping_add(step)];
    for change in changes {
        step = step.wrapping_add(*change);
        times.push(times[times.len() - 1].wrapping_add(step));
    }
    times.iter().flat_map(|time| time.to_le_bytes()).collect()
}

fn stream(changes: &[i64]) -> Vec<u8> {
    let mut bits = Vec::new();
    for &change in changes {
        let (prefix, len): (&[u8], _) = match change {
            0 => (&[0], 0),
            -64..=63 => (&[1, 0], 7),
            -256..=255 => (&[1, 1, 0], 9),
            -2048..=2047 => (&[1, 1, 1, 0], 12),
            _ => (&[1, 1, 1, 1], 32),
        };
        bits.extend(prefix.iter().copied().chain((0..len).map(|bit| (change >> bit) as u8 & 1)));
    }
    bits.chunks(8).map(|bits| (0..).zip(bits).map(|(index, bit)| bit << index).sum()).collect()
}

fn check(first: i64, step: i64, changes: &[i64]) {
    let (values, mut out) = (times(first, step, changes), vec![0xAA]);
    assert!(gorilla::encode(&values, &mut out), "{changes:?}");
    assert_eq!(out[1..], [&values[..16], &stream(changes)].concat(), "{changes:?}");

    let (len, count) = (out.len() - 1, changes.len() + 2);
    out.extend([0xFF; 8]);
    assert_eq!(gorilla::decode(&out[1..], count), Some((values, len)), "{changes:?}");
    assert_eq!(gorilla::decode(&out[1..len], count), None, "{changes:?}");
}

#[test]
fn each_bucket_ends_where_it_should_at_every_bit_offset() {
    let edges = [0, 63, 64, 255, 256, 2047, 2048, i32::MAX.into()];
    for change in edges.into_iter().flat_map(|edge: i64| [edge, !edge]) {
        (0..8).for_each(|zeros| check(0, 1000, &[&vec![0; zeros][..], &[change]].concat()));
    }
}

#[test]
fn random_runs_round_trip_with_wrapping_arithmetic() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..500 {
        let changes: Vec<_> =
            (0..rng.usize(1..60)).map(|_| rng.i64(..) >> rng.u32(32..64)).collect();
        check(rng.i64(..), rng.i64(..), &changes);
    }
}

#[test]
fn what_does_not_compress_leaves_the_output_alone() {
    let short = times(0, 1, &[]);
    let wide =
        [1 << 31, -(1 << 31) - 1, i64::MIN, i64::MAX].map(|change| times(0, 1, &[5, change, 0]));
    for values in [&[], &short[..8], &short].into_iter().chain(wide.iter().map(Vec::as_slice)) {
        let mut out = vec![0xAA];
        assert!(!gorilla::encode(values, &mut out));
        assert_eq!(out, [0xAA]);
    }
}

#[test]
fn fewer_than_three_values_decode_as_plain() {
    let values = times(5, 2, &[]);
    for count in 0..3 {
        assert_eq!(
            gorilla::decode(&values, count),
            Some((values[..count * 8].to_vec(), count * 8))
        );
    }
}
