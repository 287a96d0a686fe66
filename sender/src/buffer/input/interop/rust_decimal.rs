use qwp_protocol::Decimal;

use crate::buffer::input::row::value::column_values;

// Its 29 digits always fit a DECIMAL128, so the column's width does not depend on the first value.
column_values! {
    rust_decimal::Decimal => |it, cell| cell.set(Decimal::from_i128(it.mantissa(), it.scale() as u8));
}
