//! Each misuse of the derive is a compile error that points at its cause.
//! `TRYBUILD=overwrite` renews the snapshots.

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
