//! Makes an enum without fields a symbol.

use std::collections::HashSet;

use proc_macro2::TokenStream;
use quote::quote;
use syn::{DataEnum, DeriveInput, Error, Result};

use crate::attributes::Attributes;

pub fn derive(input: &DeriveInput, data: &DataEnum) -> Result<TokenStream> {
    Attributes::parse(&input.attrs, "an enum", &[])?;
    let mut taken = HashSet::new();
    let arms = crate::all(data.variants.iter().map(|variant| {
        if !variant.fields.is_empty() {
            let fault = "an enum is written as a symbol, so its variants can have no fields";
            return Err(Error::new_spanned(&variant.fields, fault));
        }
        let ident = &variant.ident;
        let text = Attributes::parse(&variant.attrs, "a variant", &["rename"])?.name_of(ident);
        if !taken.insert(text.value()) {
            let fault = format!("another variant is the symbol {:?} already", text.value());
            return Err(Error::new(text.span(), fault));
        }
        Ok(quote!(Self::#ident {} => ::core::option::Option::Some(#text),))
    }))?;

    let ident = &input.ident;
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::qwp_sender::SymbolValue for #ident #arguments #bounds {
            #[inline]
            fn symbol(&self) -> ::core::option::Option<&::core::primitive::str> {
                match *self { #(#arms)* }
            }
        }

        #[automatically_derived]
        impl #parameters ::qwp_sender::ColumnValue for #ident #arguments #bounds {
            #[inline(always)]
            fn write(&self, __cell: ::qwp_sender::Cell<'_>) {
                __cell.symbol(self);
            }
        }

        #[automatically_derived]
        impl #parameters ::qwp_sender::__private::Typed for #ident #arguments #bounds {
            const TYPE: ::qwp_sender::SqlType = ::qwp_sender::SqlType::SYMBOL;
        }
    })
}
