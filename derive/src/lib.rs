//! The `Record` derive. Use it through `qwp-sender`, with that crate's feature `derive`.

mod attributes;
mod field;
mod record;
mod symbol;
mod table;

use proc_macro::TokenStream;
use syn::{Data, DeriveInput, Error, parse_macro_input};

/// The macro itself lives in the crate `qwp-derive`.
#[proc_macro_derive(Record, attributes(qwp))]
pub fn derive_record(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    let code = match &input.data {
        Data::Struct(data) => record::derive(&input, data),
        Data::Enum(data) => symbol::derive(&input, data),
        Data::Union(data) => Err(Error::new(data.union_token.span, "a union cannot be a record")),
    };
    code.unwrap_or_else(Error::into_compile_error).into()
}

/// Like collecting into a `Result`, but with every error, so that one build shows them all.
fn all<T>(results: impl IntoIterator<Item = syn::Result<T>>) -> syn::Result<Vec<T>> {
    let mut errors: Option<Error> = None;
    let mut values = Vec::new();
    for result in results {
        match (result, &mut errors) {
            (Ok(value), _) => values.push(value),
            (Err(error), Some(errors)) => errors.combine(error),
            (Err(error), None) => errors = Some(error),
        }
    }
    errors.map_or(Ok(values), Err)
}
