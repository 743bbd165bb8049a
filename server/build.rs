fn main() {
    // Rebuild when an asset is added: it must be embedded, although no Rust source has changed.
    println!("cargo::rerun-if-changed=assets");
}
