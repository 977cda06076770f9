alter table _store add checksum text;
