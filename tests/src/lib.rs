//! The tests are in `tests/`. This library only has rustdoc check the code in the manual.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    configuration: "docs/configuration.md",
    delivery: "docs/delivery.md",
    guide: "docs/guide.md",
    testing: "docs/testing.md",
}
