//! Pending rows that are taken back leave no symbol on the wire or on the disk.

use std::path::Path;

use qwp_sender::Sender;

use super::*;

const SECRET: &str = "taken back";

fn has_secret(bytes: &[u8]) -> bool {
    bytes.windows(SECRET.len()).any(|window| window == SECRET.as_bytes())
}

fn files_in(slot: &Path) -> impl Iterator<Item = Vec<u8>> {
    let paths = std::fs::read_dir(slot).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_file()).map(|path| std::fs::read(path).unwrap())
}

#[test]
fn after_rollback_clear_or_clear_table() {
    let ways: [fn(&mut Sender); 3] =
        [|sender| sender.rollback().unwrap(), Sender::clear, |sender| sender.clear_table("gone")];
    for (way, take_back) in ways.into_iter().enumerate() {
        let (server, dir) = (Receiver::ws(), tempfile::tempdir().unwrap());
        let mut sender = quick(&server).transaction(true).sf_dir(dir.path()).connect().unwrap();
        let write = |sender: &mut Sender, table: &str, symbol: &str| {
            sender.table(table).symbol("s", symbol).at_now().unwrap();
        };
        write(&mut sender, "t", "before");
        sender.flush().unwrap();
        write(&mut sender, "gone", SECRET);
        write(&mut sender, "t", "between");
        take_back(&mut sender);
        write(&mut sender, "t", "after");
        write(&mut sender, "t", "before");
        qwp_tests::settle(&mut sender).unwrap();

        assert!(!files_in(&dir.path().join("default")).any(|file| has_secret(&file)));
        assert!(!server.messages().iter().any(|message| has_secret(message)));
        let mut expected = vec!["before", "between", "after", "before"];
        expected.retain(|&symbol| symbol != "between" || way == 2);
        let rows = server.rows();
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row.cells[0].1.to_string())), expected);
    }
}
