//! The certificate authority with which the gateway ends TLS for the hosts that have a credential. Only sandboxes
//! trust it. Its key is in the database, so that every replica has the same one.

use std::sync::Arc;

use hangar_store::gateway::GatewayStore;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

pub struct Authority {
    /// In PEM.
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub async fn load(store: &GatewayStore) -> anyhow::Result<Self> {
        let key = KeyPair::from_pem(&store.authority_key(&KeyPair::generate()?.serialize_pem()).await?)?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Hangar's gateway");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { certificate: params.self_signed(&key)?.pem(), issuer: Issuer::new(params, key) })
    }

    pub fn acceptor_for(&self, host: &str) -> anyhow::Result<TlsAcceptor> {
        let (key, mut params) =
            (KeyPair::generate()?, CertificateParams::new([host.trim_matches(['[', ']']).into()])?);
        params.distinguished_name.push(DnType::CommonName, "A host behind Hangar's gateway");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python refuses a certificate that does not name its authority's key.
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key, &self.issuer)?;
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.into()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?;
        Ok(Arc::new(config).into())
    }
}
