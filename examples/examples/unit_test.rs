//! How to test your own code with `qwp-testkit`, with no server to install.
//!
//! `cargo test --example unit_test` runs the tests, and `cargo run --example unit_test` the code.

use std::time::Duration;

use qwp_sender::{Decimal, Error, Sender, Timestamp};

/// The code under test. It returns only once the server has the payment.
fn record_payment(sender: &mut Sender, account: &str, cents: i64) -> Result<(), Error> {
    sender
        .table("payments")
        .symbol("account", account)
        .column("amount", Decimal::from_i64(cents, 2))
        .at(Timestamp::now())?;
    let receipt = sender.flush()?;
    sender.wait(receipt, Duration::from_secs(30))
}

fn main() -> anyhow::Result<()> {
    let target = qwp_examples::Target::from_env_or(qwp_testkit::Scheme::Ws)?;
    let mut sender = Sender::connect(&target.conf)?;
    record_payment(&mut sender, "shop", 1999)?;
    println!("the server has the payment");
    Ok(sender.close()?)
}

#[cfg(test)]
mod tests {
    use qwp_sender::ErrorKind;
    use qwp_testkit::{Fault, Receiver, Status, Value, When};

    use super::*;

    #[test]
    fn a_payment_is_one_exact_row() -> Result<(), Error> {
        let server = Receiver::ws();
        record_payment(&mut Sender::connect(server.conf())?, "shop", 1999)?;

        let [row] = &server.rows()[..] else { panic!("expected one row") };
        assert_eq!(row.table, "payments");
        assert_eq!(row.get("account"), Some(&Value::Symbol("shop".into())));
        assert_eq!(row.get("amount"), Some(&Value::Decimal(Decimal::from_i64(1999, 2))));
        Ok(())
    }

    #[test]
    fn a_payment_survives_a_broken_connection() -> Result<(), Error> {
        let server = Receiver::ws();
        server.once(When::message(), Fault::Disconnect);
        record_payment(&mut Sender::connect(server.conf())?, "shop", 1999)?;

        assert_eq!((server.row_count(), server.connections()), (1, 2));
        Ok(())
    }

    #[test]
    fn a_refusal_reaches_the_caller() -> Result<(), Error> {
        let server = Receiver::ws();
        server.once(When::message(), Fault::Refuse(Status::SECURITY_ERROR, "read only".into()));
        let error = record_payment(&mut Sender::connect(server.conf())?, "shop", 1999).unwrap_err();

        assert_eq!(error.kind(), ErrorKind::NotAllowed);
        assert!(error.to_string().contains("read only"));
        Ok(())
    }
}
