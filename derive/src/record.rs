//! Makes a struct a row.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use qwp_protocol::limits::MAX_NAME_LEN;
use qwp_protocol::names;
use syn::{DataStruct, DeriveInput, Error, Fields, Generics, Ident, LitStr, Result, parse_quote};

use crate::attributes::Attributes;
use crate::field::{self, Field, Role};
use crate::table;

pub fn derive(input: &DeriveInput, data: &DataStruct) -> Result<TokenStream> {
    let ident = &input.ident;
    let attributes =
        Attributes::parse(&input.attrs, "a struct", &["table", "partition_by", "ttl"])?;
    let table = table_name(&attributes)?;
    let Fields::Named(fields) = &data.fields else {
        return Err(Error::new(ident.span(), "a record needs named fields, to name its columns"));
    };
    let fields = field::written(fields)?;
    if fields.is_empty() {
        return Err(Error::new(ident.span(), "a record needs a field that is not skipped"));
    }

    let declaration = table::declaration(&attributes, &fields)?;
    let declared_bounds = bounded(&input.generics, &fields, table::bound).where_clause;
    let generics = bounded(&input.generics, &fields, bound);
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let writes = fields.iter().map(write);
    let layout = layout(&fields);
    let record = table.map(|table| {
        quote! {
            #[automatically_derived]
            impl #parameters ::qwp_sender::Record for #ident #arguments #bounds {
                #[inline(always)]
                fn table(&self) -> &::core::primitive::str {
                    #table
                }
            }
        }
    });

    // A constant's assertions run only where it is used: at once, or for each instance of a
    // generic struct.
    let layout_of = |ty| quote!(<#ty as ::qwp_sender::__private::Derived>::LAYOUT);
    let (check_now, check_instance) = if parameter_names(&generics).is_empty() {
        let layout = layout_of(quote!(#ident));
        (quote! { const _: () = { let _ = #layout; }; }, quote!())
    } else {
        let layout = layout_of(quote!(Self));
        (quote!(), quote! { let _ = #layout; })
    };

    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::qwp_sender::Fields for #ident #arguments #bounds {
            #[inline(always)]
            fn write_fields(&self, __row: &mut ::qwp_sender::RowWriter<'_>) {
                #check_instance
                #(#writes)*
            }
        }

        #[automatically_derived]
        impl #parameters ::qwp_sender::__private::Derived for #ident #arguments #bounds {
            const LAYOUT: ::qwp_sender::__private::Layout = #layout;
        }

        #[automatically_derived]
        impl #parameters ::qwp_sender::Declared for #ident #arguments #declared_bounds {
            const DECLARATION: ::qwp_sender::__private::Declaration = #declaration;
        }

        #check_now
        #record
    })
}

fn table_name(attributes: &Attributes) -> Result<Option<LitStr>> {
    let Some(name) = attributes.text("table") else { return Ok(None) };
    names::check_table(&name.value(), MAX_NAME_LEN).map_err(|cause| {
        Error::new(name.span(), format_args!("table {:?}: {cause}", name.value()))
    })?;
    Ok(Some(name.clone()))
}

/// The statement that writes `field`. It names the type, so that a wrong one is pointed at.
fn write(Field { ident, ty, role, .. }: &Field<'_>) -> TokenStream {
    let private = quote!(::qwp_sender::__private);
    let handle = |name| {
        quote! {{
            static CACHE: #private::CachedPosition = #private::CachedPosition::of_field();
            #private::FieldName(#name, &CACHE)
        }}
    };
    let (kind, handle) = match role {
        Role::Column(name) => (quote!(ColumnField), Some(handle(name))),
        Role::Symbol(name) => (quote!(SymbolField), Some(handle(name))),
        Role::Time => (quote!(TimeField), None),
        Role::Flattened => (quote!(FlattenedField), None),
        Role::FlattenedSymbols => (quote!(SymbolsField), None),
    };
    quote!(<#ty as #private::#kind>::write_to(&self.#ident, __row, #handle);)
}

/// The struct's layout, as a constant that fails at a flattened field that repeats a name.
fn layout(fields: &[Field<'_>]) -> TokenStream {
    let private = quote!(::qwp_sender::__private);
    let names = fields.iter().filter_map(Field::folded_name);
    let flattened = fields.iter().filter(|field| matches!(field.role, Role::Flattened));
    let types = flattened.clone().map(|field| field.ty);
    let checks = flattened.enumerate().map(|(index, Field { ident, .. })| {
        let fault = format!("`{ident}` brings a column or a time that the record has already");
        let repeats = quote!(__layout.repeats_at(#index));
        quote_spanned!(ident.span()=> if #repeats { ::core::panic!(#fault) })
    });
    quote! {{
        #[allow(unused_imports)]
        use #private::Opaque as _;
        let __layout = #private::Layout {
            names: &[#(#names),*],
            flattened: &[#(#private::Probe::<#types>::LAYOUT),*],
        };
        #(#checks)*
        __layout
    }}
}

/// What the type of `field` must be to be written, if it is generic.
fn bound(field: &Field<'_>) -> Option<TokenStream> {
    Some(match field.role {
        Role::Column(_) => quote!(ColumnValue),
        Role::Symbol(_) => quote!(SymbolValue),
        Role::Time => quote!(RowTime),
        Role::Flattened => quote!(Fields),
        Role::FlattenedSymbols => quote!(__private::SymbolMap),
    })
}

/// `generics`, with the `bound` of each generic field. A skipped one needs none.
fn bounded(
    generics: &Generics,
    fields: &[Field<'_>],
    bound: fn(&Field<'_>) -> Option<TokenStream>,
) -> Generics {
    let parameters = parameter_names(generics);
    let mut bounded = generics.clone();
    for field @ Field { ty, .. } in fields {
        if let Some(bound) = bound(field).filter(|_| mentions(ty.to_token_stream(), &parameters)) {
            bounded.make_where_clause().predicates.push(parse_quote!(#ty: ::qwp_sender::#bound));
        }
    }
    bounded
}

/// The parameters other than lifetimes.
fn parameter_names(generics: &Generics) -> Vec<&Ident> {
    let types = generics.type_params().map(|parameter| &parameter.ident);
    types.chain(generics.const_params().map(|parameter| &parameter.ident)).collect()
}

fn mentions(tokens: TokenStream, idents: &[&Ident]) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => idents.contains(&&ident),
        TokenTree::Group(group) => mentions(group.stream(), idents),
        TokenTree::Punct(_) | TokenTree::Literal(_) => false,
    })
}
