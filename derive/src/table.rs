//! Says what table a struct has.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use qwp_protocol::limits::SYMBOL_CAPACITIES;
use qwp_protocol::{Kind, PartitionBy, SqlType, Ttl};
use syn::{Error, LitStr, Result};

use crate::attributes::Attributes;
use crate::field::{Field, Role};

/// The struct's `Declaration`, as a constant.
pub fn declaration(attributes: &Attributes, fields: &[Field<'_>]) -> Result<TokenStream> {
    let rule = "write \"hour\", \"day\", \"week\", \"month\" or \"year\"";
    let partition_by = attributes.read("partition_by", PartitionBy::parse, rule)?;
    let rule = "write a count of hours, days, weeks, months or years, such as \"30 days\"";
    let ttl = attributes.read("ttl", Ttl::parse, rule)?;
    if let Some(Err(rule)) = ttl.map(|ttl| ttl.check(partition_by.unwrap_or_default())) {
        return Err(Error::new_spanned(attributes.text("ttl"), rule));
    }
    let table = attributes.text("table").map(LitStr::value).unwrap_or_default();
    let partition_by = optional(partition_by.map(|span| variant("PartitionBy", span)));
    let ttl = optional(ttl.map(|ttl| variant("Ttl", ttl)));
    let parts = crate::all(fields.iter().map(part))?;
    Ok(quote! {{
        #[allow(unused_imports)]
        use ::qwp_sender::__private::Opaque as _;
        ::qwp_sender::__private::Declaration {
            table: #table,
            partition_by: #partition_by,
            ttl: #ttl,
            parts: &[#(#parts),*],
        }
    }})
}

/// What the type of `field` must be for its columns to be known, if it is generic.
pub fn bound(field: &Field<'_>) -> Option<TokenStream> {
    match field.role {
        Role::Column(_) | Role::Time if field.attributes.key("type").is_none() => {
            Some(quote!(__private::Typed))
        }
        Role::Flattened => Some(quote!(Declared)),
        _ => None,
    }
}

fn part(Field { ident, ty, role, attributes }: &Field<'_>) -> Result<TokenStream> {
    let private = quote!(::qwp_sender::__private);
    let rule = "write a type such as \"DECIMAL(18,4)\", \"DOUBLE[][]\", \"GEOHASH(5c)\" or \"TIMESTAMP_NS\"";
    let given = attributes.read("type", SqlType::parse, rule)?;
    let misfit = |rule| Err(Error::new_spanned(attributes.text("type"), rule));
    let sql_type = match (role, given) {
        (Role::Flattened | Role::FlattenedSymbols, _) => {
            return Ok(quote!(#private::Part::Flattened(#private::Probe::<#ty>::PARTS)));
        }
        (Role::Symbol(_), None) => optional(Some(spelt(SqlType::SYMBOL))),
        (Role::Symbol(_), Some(_)) => return misfit("`type` does not go with `symbol`"),
        (Role::Time, Some(given)) if !given.kind.ty.is_timestamp() => {
            return misfit("a row's time is a \"TIMESTAMP\" or a \"TIMESTAMP_NS\"");
        }
        (_, Some(given)) => optional(Some(spelt(given))),
        (_, None) => quote!(#private::Probe::<#ty>::TYPE),
    };
    let capacity = attributes.number("capacity").map(|number| {
        let capacity = number.base10_parse().ok().filter(|count| SYMBOL_CAPACITIES.contains(count));
        let rule = format_args!("a symbol's capacity must lie in {SYMBOL_CAPACITIES:?}");
        capacity.ok_or_else(|| Error::new(number.span(), rule))
    });
    let (column, capacity) = (attributes.name_of(ident), optional(capacity.transpose()?));
    let (is_time, is_key) = (matches!(role, Role::Time), attributes.key("key").is_some());
    Ok(quote! {
        #private::Part::Field(#private::Field {
            column: #column,
            ty: #sql_type,
            is_time: #is_time,
            is_key: #is_key,
            capacity: #capacity,
        })
    })
}

fn spelt(SqlType { kind: Kind { ty, param }, precision }: SqlType) -> TokenStream {
    let ty = variant("__private::ColumnType", ty);
    let kind = quote!(::qwp_sender::__private::Kind { ty: #ty, param: #param });
    quote!(::qwp_sender::SqlType { kind: #kind, precision: #precision })
}

/// A value of the sender's enum `name`, which prints as Rust spells it.
fn variant(name: &str, value: impl std::fmt::Debug) -> TokenStream {
    format!("::qwp_sender::{name}::{value:?}").parse().unwrap_or_default()
}

fn optional(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}
