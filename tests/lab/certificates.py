"""A CA, and its certificate for a server on loopback."""

import base64
import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def write_old_style_certificates(folder, name):
    """Like those of older EKS and GKE clusters, they have no key identifiers."""
    now, keys = datetime.datetime.now(datetime.UTC), [ec.generate_private_key(ec.SECP256R1()) for _ in range(2)]
    authority, server = (x509.Name.from_rfc4514_string(f"CN={text}") for text in (name, "server"))

    def signed(subject, key, extension):
        builder = x509.CertificateBuilder(authority, subject, key.public_key(), x509.random_serial_number())
        builder = builder.not_valid_before(now - datetime.timedelta(1)).not_valid_after(now + datetime.timedelta(1))
        certificate = builder.add_extension(extension, critical=False).sign(keys[0], hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM)

    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    ca = signed(authority, keys[0], x509.BasicConstraints(ca=True, path_length=None))
    folder.mkdir(parents=True)
    (folder / "apiserver.crt").write_bytes(signed(server, keys[1], addresses) + ca)
    encoding = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "apiserver.key").write_bytes(keys[1].private_bytes(*encoding))
    return {"certificate-authority": None, "certificate-authority-data": base64.b64encode(ca).decode()}
