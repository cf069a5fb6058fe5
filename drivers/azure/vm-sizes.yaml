# The most data disks of Azure's VM sizes, by the figures of kubernetes-sigs/azuredisk-csi-driver at d983d613.
# In a series, # stands for the size's number, and `disks` goes by that number: Standard_D4s_v5 is 4 in d#s_v5.
# A figure only shows how many slots the CSI driver has left to other disks. It never lowers a limit.
- {series: [a#], disks: {0: 1, 1: 2, 2: 4, 3: 8, 4: 16, 5: 4, 6: 8, 7: 16, 8: 32, 9: 64, 10: 32, 11: 64}}
- {series: [a#_v2], disks: {0: 2, 1: 2, 2: 4, 4: 8, 8: 16}}
- {series: [a#m_v2, d#ahs_v4, d#hs_v3], disks: {2: 4, 4: 8, 8: 16}}
- {series: [a#web_v2], disks: {1: 2, 2: 2, 4: 2}}
- {series: [b#afs_v2, b#ats_v2, b#fs_v2, b#pfs_v2, b#pts_v2, b#ts_v2, f#hs_v2], disks: {2: 4}}
- {series: [b#als_v2, b#as_v2, b#ls_v2, b#pls_v2, b#ps_v2, b#s_v2], disks: {2: 4, 4: 8, 8: 16, 16: 32, 32: 32}}
- {series: [b#hms], disks: {2: 4, 4: 8}}
- {series: [b#ls], disks: {1: 2}}
- {series: [b#ms], disks: {1: 2, 2: 4, 4: 8, 8: 16, 12: 16, 16: 32, 20: 32}}
- {series: [b#s], disks: {1: 2, 2: 4}}
- {series: [d#, ds#], disks: {1: 4, 2: 8, 3: 16, 4: 32, 11: 8, 12: 16, 13: 32, 14: 64}}
- {series: [d#_v2, ds#_v2], disks: {1: 4, 2: 8, 3: 16, 4: 32, 5: 64, 11: 8, 12: 16, 13: 32, 14: 64, 15: 64}}
- {series: [d#_v3], disks: {2: 4, 4: 8, 8: 16, 16: 32, 32: 32, 40: 40, 48: 32, 64: 32}}
- {series: [d#_v4, d#d_v4, d#ds_v4, d#s_v3, d#s_v4], disks: {2: 4, 4: 8, 8: 16, 16: 32, 32: 32, 48: 32, 64: 32}}
- series: [d#_v5, d#a_v3, d#a_v4, d#ads_v5, d#ads_v6, d#aeds_v6, d#alds_v5, d#alds_v6, d#als_v5, d#als_v6, d#ands_v7,
    d#anlds_v7, d#anls_v7, d#ans_v7, d#aods_v6, d#as_v3, d#as_v4, d#as_v5, d#as_v6, d#d_v5, d#ds_v5, d#l_v5, d#ld_v5,
    d#lds_v5, d#ls_v5, d#pds_v5, d#plds_v5, d#pls_v5, d#ps_v5, d#s_v5, dc#ads_v5, dc#ads_v6, dc#as_v5, dc#as_v6,
    dc#eds_v5, dc#es_v5, e#a_v3, e#as_v3, e#bds_v5, e#bs_v5, ec#ads_v6, ec#as_v6]
  disks: {2: 4, 4: 8, 8: 16, 16: 32, 32: 32, 48: 32, 64: 32, 96: 32}
- series: [d#ads_v7, d#alds_v7, d#als_v7, d#as_v7, e#ads_v7, e#as_v7]
  disks: {2: 10, 4: 12, 8: 26, 16: 48, 32: 64, 48: 64, 64: 64, 96: 64, 128: 64, 160: 64}
- {series: [d#adus_v6, d#aldus_v6, e#adus_v6], disks: {32: 32, 64: 32, 96: 32}}
- series: [d#adus_v7, d#aldus_v7, d#pdus_v7, d#pldus_v7, d#pndus_v7, d#pnldus_v7, e#adus_v7, e#pbdus_v7, e#pdus_v7,
    e#pndus_v7, m#, m#m, m#s]
  disks: {64: 64, 128: 64}
- {series: [d#darm_v3], disks: {2: 8, 4: 12, 8: 24, 16: 48, 32: 64, 48: 64}}
- {series: [d#ds_v6, d#s_v6], disks: {2: 8, 4: 12, 8: 24, 16: 48, 32: 64, 48: 64, 64: 64, 96: 64, 128: 64, 192: 64}}
- series: [d#ds_v7, d#s_v7]
  disks: {2: 10, 4: 12, 8: 26, 16: 48, 32: 64, 48: 64, 64: 64, 96: 64, 124: 64, 128: 64, 186: 64, 192: 64, 248: 64,
    256: 64, 360: 64, 372: 64}
- series: [d#dus_v6, d#ldus_v6, d#ndus_v6, d#nldus_v6, d#pdus_v6, d#pldus_v6, e#pdus_v6]
  disks: {32: 64, 64: 64, 96: 64}
- {series: [d#dus_v7, d#ldus_v7], disks: {64: 64, 124: 64, 128: 64, 186: 64, 192: 64, 248: 64, 256: 64}}
- {series: [d#i_v2, ds#i_v2], disks: {15: 64}}
- {series: [d#ids_v7, d#is_v7, dc#ieds_v7, dc#ies_v7, e#ids_v7, e#is_v7], disks: {360: 64, 372: 64}}
- series: [d#lds_v6, d#ls_v6, d#nds_v6, d#nlds_v6, d#nls_v6, d#ns_v6, dc#eds_v6, dc#elds_v6, dc#els_v6, dc#es_v6,
    e#nds_v6, e#ns_v6]
  disks: {2: 8, 4: 12, 8: 24, 16: 48, 32: 64, 48: 64, 64: 64, 96: 64, 128: 64}
- series: [d#lds_v7, d#ls_v7]
  disks: {2: 10, 4: 12, 8: 26, 16: 48, 32: 64, 48: 64, 64: 64, 96: 64, 124: 64, 128: 64, 186: 64, 192: 64, 248: 64,
    256: 64}
- series: [d#pds_v6, d#plds_v6, d#pls_v6, d#pnds_v6, d#pnlds_v6, d#pnls_v6, d#pns_v6, d#ps_v6, e#pbds_v6, e#pbs_v6,
    e#pds_v6, e#pnds_v6, e#pns_v6, e#ps_v6]
  disks: {2: 8, 4: 12, 8: 24, 16: 48, 32: 64, 48: 64, 64: 64, 96: 64}
- series: [d#pds_v7, d#plds_v7, d#pls_v7, d#pnds_v7, d#pnlds_v7, d#pnls_v7, d#pns_v7, d#ps_v7, e#pbds_v7, e#pbs_v7,
    e#pds_v7, e#pnds_v7, e#pns_v7, e#ps_v7, l#ps_v5]
  disks: {1: 4, 2: 8, 4: 12, 8: 24, 16: 48, 32: 64, 48: 64, 64: 64, 96: 64, 128: 64}
- {series: [dc#, dc#s], disks: {2: 2, 4: 4, 8: 8}}
- {series: [dc#_v2], disks: {8: 8}}
- series: [dc#ads_v7, dc#alds_v7, dc#als_v7, dc#as_v7, ec#ads_v7, ec#as_v7]
  disks: {2: 8, 4: 12, 8: 24, 16: 48, 32: 64, 48: 64, 64: 64, 96: 64, 128: 64, 160: 64}
- {series: [dc#as_v4], disks: {1: 4, 2: 4, 8: 32, 16: 32, 32: 32, 48: 32, 96: 32}}
- {series: [dc#dms_v3, dc#ms_v3], disks: {1: 4, 2: 8, 4: 16, 8: 32, 16: 32, 24: 32, 32: 32}}
- {series: [dc#ds_v3, dc#s_v3], disks: {1: 4, 2: 8, 4: 16, 8: 32, 16: 32, 24: 32, 32: 32, 48: 32}}
- series: [dc#eds_v7, dc#es_v7]
  disks: {2: 8, 4: 12, 8: 24, 16: 48, 32: 64, 48: 64, 64: 64, 96: 64, 124: 64, 128: 64, 186: 64, 192: 64, 248: 64,
    256: 64, 360: 64, 372: 64}
- {series: [dc#s_v2], disks: {1: 1, 2: 2, 4: 4}}
- series: [e#_v3, e#_v4, e#d_v4, e#ds_v4, e#s_v3, e#s_v4]
  disks: {2: 4, 4: 8, 8: 16, 16: 32, 20: 32, 32: 32, 48: 32, 64: 32}
- series: [e#_v5, e#a_v4, e#ads_v5, e#as_v4, e#as_v5, e#d_v5, e#ds_v5, e#pds_v5, e#ps_v5, e#s_v5, ec#ads_v5, ec#as_v5]
  disks: {2: 4, 4: 8, 8: 16, 16: 32, 20: 32, 32: 32, 48: 32, 64: 32, 96: 32}
- {series: [e#ads_v6, e#as_v6], disks: {2: 4, 4: 8, 8: 16, 16: 32, 20: 32, 32: 32, 48: 32, 64: 32, 96: 32, 128: 32}}
- {series: [e#ands_v7, e#ans_v7], disks: {2: 4, 4: 8, 8: 16, 16: 32, 32: 32, 48: 32, 64: 32, 96: 32, 128: 32}}
- series: [e#bds_v6, e#bs_v6, e#ds_v6, e#s_v6]
  disks: {2: 8, 4: 12, 8: 24, 16: 48, 20: 48, 32: 64, 48: 64, 64: 64, 96: 64, 128: 64}
- {series: [e#bdus_v6], disks: {64: 64, 96: 64, 128: 64}}
- {series: [e#darm_v3], disks: {2: 8, 4: 12, 8: 24, 16: 48, 20: 48, 32: 64, 48: 64}}
- series: [e#ds_v7, e#s_v7]
  disks: {2: 10, 4: 12, 8: 26, 16: 48, 20: 48, 32: 64, 48: 64, 64: 64, 96: 64, 124: 64, 128: 64, 186: 64, 192: 64,
    248: 64, 256: 64, 360: 64}
- {series: [e#dus_v6, e#ndus_v6], disks: {32: 64, 64: 64, 96: 64, 128: 64}}
- {series: [e#dus_v7], disks: {124: 64, 128: 64}}
- {series: [e#i_v3, e#is_v3], disks: {64: 32}}
- {series: [e#i_v5, e#id_v5, e#ids_v5, e#is_v5, l#is_v3], disks: {104: 64}}
- {series: [e#iadms_v5, e#ibds_v5, e#ibs_v5, l#ias_v3], disks: {112: 64}}
- {series: [e#iads_v5, e#ias_v5], disks: {96: 32, 112: 64}}
- {series: [e#iads_v6, e#ias_v6], disks: {144: 64}}
- {series: [e#iands_v7, e#ians_v7], disks: {188: 64}}
- {series: [e#ias_v4, ec#iads_v5, ec#ias_v5], disks: {96: 32}}
- series: [e#ibds_v6, e#ibdus_v6, e#ibs_v6, e#ids_v6, e#idus_v6, e#inds_v6, e#is_v6, ec#ieds_v6, ec#ies_v6, l#is_v4,
    m#idms_v2, m#ids_v2, m#ims_v2]
  disks: {192: 64}
- {series: [e#ids_v4, e#is_v4], disks: {80: 64}}
- {series: [ec#eds_v5, ec#es_v5], disks: {2: 4, 4: 8, 8: 16, 16: 32, 32: 32, 48: 32, 64: 32, 128: 32}}
- {series: [ec#eds_v6, ec#es_v6], disks: {2: 8, 4: 12, 8: 24, 16: 48, 32: 64, 48: 64, 64: 64, 128: 64}}
- series: [ec#eds_v7, ec#es_v7]
  disks: {2: 8, 4: 12, 8: 24, 16: 48, 32: 48, 48: 64, 64: 64, 96: 64, 124: 64, 128: 64, 186: 64, 192: 64, 248: 64,
    256: 64}
- {series: [ec#iads_v7, ec#ias_v7, l#iaos_v5, l#iaous_v5], disks: {160: 64}}
- {series: [ec#ieds_v5, ec#ies_v5], disks: {128: 32}}
- {series: [f#, f#s], disks: {1: 4, 2: 8, 4: 16, 8: 32, 16: 64}}
- series: [f#ads_v6, f#alds_v6, f#als_v6, f#as_v6]
  disks: {1: 2, 2: 4, 4: 8, 8: 16, 16: 32, 32: 32, 48: 32, 64: 32, 72: 32}
- series: [f#ads_v7, f#alds_v7, f#als_v7, f#amds_v7, f#ams_v7, f#as_v7]
  disks: {1: 10, 2: 12, 4: 26, 8: 48, 16: 64, 32: 64, 48: 64, 64: 64, 80: 64}
- {series: [f#adus_v7, f#aldus_v7, f#amdus_v7], disks: {32: 64, 64: 64}}
- {series: [f#amds_v6, f#ams_v6], disks: {1: 2, 2: 4, 4: 8, 8: 16, 16: 32, 32: 32, 48: 32, 64: 32}}
- series: [f#ds_v6, f#lds_v6, f#ls_v6, f#mds_v6, f#ms_v6, f#s_v6]
  disks: {1: 4, 2: 8, 4: 12, 8: 24, 16: 48, 32: 64, 48: 64, 64: 64, 96: 64}
- series: [f#ds_v7, f#lds_v7, f#ls_v7, f#mds_v7, f#ms_v7, f#s_v7]
  disks: {1: 4, 2: 8, 4: 12, 8: 24, 16: 48, 32: 64, 48: 64, 62: 64, 64: 64, 93: 64, 96: 64, 124: 64, 128: 64}
- {series: [f#fs_v2, f#iamds_v6, f#iams_v6], disks: {72: 32}}
- {series: [f#s_v2], disks: {2: 4, 4: 8, 8: 16, 16: 32, 32: 32, 48: 32, 64: 32, 72: 32}}
- {series: [fx#mds], disks: {4: 8, 12: 24, 24: 32, 36: 32, 48: 32}}
- {series: [fx#mds_v2, fx#ms_v2], disks: {2: 8, 4: 12, 8: 24, 12: 48, 16: 48, 24: 48, 32: 64, 48: 64, 64: 64, 96: 64}}
- {series: [fx#mdus_v2, m#pdus_v4], disks: {64: 64}}
- {series: [l#aes_v4, l#aos_v4], disks: {2: 4, 4: 8, 8: 16, 12: 16, 16: 32, 24: 32, 32: 32}}
- {series: [l#als_v4, l#as_v4], disks: {2: 4, 4: 8, 8: 16, 16: 32, 32: 32, 48: 32, 64: 32, 80: 32, 96: 32}}
- {series: [l#als_v5, l#as_v5], disks: {2: 10, 4: 12, 8: 26, 16: 48, 32: 64, 48: 64, 64: 64, 80: 64, 96: 64, 128: 64}}
- series: [l#aos_v5, l#aous_v5]
  disks: {2: 10, 4: 12, 8: 26, 12: 36, 16: 48, 24: 64, 32: 64, 48: 64, 64: 64, 96: 64, 128: 64}
- {series: [l#aous_v4], disks: {16: 32, 32: 32}}
- {series: [l#as_v3, l#s_v2, l#s_v3], disks: {8: 16, 16: 32, 32: 32, 48: 32, 64: 32, 80: 32}}
- {series: [l#aus_v4], disks: {16: 32, 32: 32, 48: 32, 64: 32, 80: 32, 96: 32}}
- {series: [l#ias_v5], disks: {128: 64, 160: 64}}
- {series: [l#is_v2], disks: {88: 32}}
- {series: [l#is_v5], disks: {248: 64, 360: 64, 372: 64}}
- {series: [l#s], disks: {4: 16, 8: 32, 16: 64, 32: 64}}
- {series: [l#s_v4], disks: {2: 8, 4: 12, 8: 24, 16: 48, 32: 64, 48: 64, 64: 64, 80: 64, 96: 64}}
- series: [l#s_v5]
  disks: {2: 10, 4: 12, 8: 26, 16: 48, 32: 64, 48: 64, 64: 64, 80: 64, 96: 64, 124: 64, 128: 64, 186: 64, 192: 64,
    248: 64}
- {series: [l#us_v4], disks: {16: 48, 32: 64, 48: 64, 64: 64, 80: 64, 96: 64}}
- {series: [m#bds_v3], disks: {16: 64, 32: 64, 48: 64, 64: 64, 96: 64, 128: 64, 176: 64}}
- {series: [m#bds_v4, m#bs_v4], disks: {16: 64, 32: 64, 38: 64, 48: 64, 64: 64}}
- {series: [m#bs_v3], disks: {16: 64, 32: 64, 48: 64, 64: 64, 96: 64, 128: 64, 176: 64, 208: 64, 312: 64, 416: 64}}
- {series: [m#dms_v2], disks: {32: 32, 64: 64, 128: 64, 192: 64}}
- {series: [m#dms_v3, m#dms_v4, m#ms_v3, m#tds_v2, m#tds_v3, m#ts, m#ts_v2, m#ts_v3, m#ts_v4], disks: {32: 32}}
- {series: [m#ds_v2], disks: {64: 64, 128: 64, 192: 64}}
- {series: [m#ds_v3, m#s_v3], disks: {8: 8, 12: 64, 16: 16, 24: 64, 64: 64, 96: 64, 176: 64}}
- series: [m#ds_v4, m#s_v4]
  disks: {12: 64, 16: 64, 24: 64, 32: 64, 36: 64, 48: 64, 64: 64, 96: 64, 128: 64, 160: 64, 192: 64, 256: 64, 320: 64,
    384: 64, 416: 64, 448: 64, 512: 64, 576: 64}
- {series: [m#is_v2], disks: {192: 64, 416: 64}}
- {series: [m#ixs], disks: {832: 64, 864: 64}}
- {series: [m#ixs_v2], disks: {420: 64, 832: 64, 840: 64}}
- {series: [m#lds_v2, m#ls, m#ls_v2], disks: {32: 32, 64: 64}}
- series: [m#lds_v4, m#ls_v4]
  disks: {16: 64, 24: 64, 32: 64, 48: 64, 64: 64, 96: 64, 128: 64, 192: 64, 256: 64, 320: 64, 384: 64, 448: 64, 512: 64,
    576: 64}
- {series: [m#mds_v2], disks: {8: 8, 16: 16}}
- {series: [m#mds_v4], disks: {32: 64, 64: 64, 192: 64, 320: 64, 384: 64}}
- {series: [m#ms], disks: {8: 8, 16: 16, 32: 32, 64: 64, 128: 64}}
- {series: [m#ms_v2], disks: {8: 8, 16: 16, 24: 16, 32: 32, 48: 32, 64: 64, 96: 64, 128: 64, 192: 64, 208: 64, 416: 64}}
- {series: [m#ms_v4], disks: {8: 8, 16: 16, 32: 64, 64: 64, 192: 64, 320: 64, 384: 64}}
- series: [m#pds_v4, m#ps_v4]
  disks: {1: 4, 2: 8, 4: 12, 8: 24, 16: 48, 32: 64, 48: 64, 64: 64, 84: 64, 96: 64, 128: 64}
- {series: [m#s_v2], disks: {24: 16, 48: 32, 64: 64, 96: 64, 128: 64, 192: 64, 208: 64, 416: 64}}
- {series: [m#xs_v2], disks: {352: 64, 384: 64, 416: 64, 420: 64}}
- {series: [nc#, nv#], disks: {6: 24, 12: 48, 24: 64}}
- {series: [nc#adis_h100_v5], disks: {80: 16}}
- {series: [nc#ads_a100_v4], disks: {24: 8, 48: 16, 96: 32}}
- {series: [nc#ads_a10_v4], disks: {8: 8, 16: 16, 32: 32}}
- {series: [nc#ads_h100_v5, nd#rs_v2], disks: {40: 8}}
- series: [nc#as_a100_v4, nd#ams_a100_v4, nd#amsf_a100_v4, nd#amsrf_a100_v4, nd#asr_v4, nd#is_h100_v5, nd#is_h200_v5,
    nd#isf_h100_v5, nd#isf_h200_v5, nd#isr_h100_v5, nd#isr_h200_v5, nd#isrf_h100_v5, nd#isrf_h200_v5]
  disks: {96: 16}
- {series: [nc#as_t4_v3], disks: {4: 8, 8: 16, 16: 32, 64: 32}}
- {series: [nc#r], disks: {24: 64}}
- {series: [nc#rs_v2, nc#rs_v3, nd#rs], disks: {24: 32}}
- {series: [nc#s_v2, nc#s_v3, nd#s, nv#s_v2], disks: {6: 12, 12: 24, 24: 32}}
- {series: [nd#amsr_a100_v4, nd#asr_a100_v4], disks: {96: 16, 112: 16, 120: 16}}
- {series: [nd#s_v2, nd#s_v3], disks: {40: 32}}
- {series: [nv#adms_a10_v5], disks: {20: 16, 30: 24, 36: 32}}
- {series: [nv#ads_a10_v5], disks: {4: 4, 6: 4, 10: 8, 12: 8, 18: 16, 20: 16, 30: 24, 36: 32, 40: 32, 72: 32}}
- {series: [nv#ahs_v4, nv#as_v4], disks: {4: 8, 8: 16, 16: 32, 32: 32}}
- {series: [nv#h, nv#hs_v2], disks: {6: 12}}
- {series: [nv#hs_v3], disks: {12: 12}}
- {series: [nv#ms_v3], disks: {24: 24, 32: 32}}
- {series: [nv#s_v3], disks: {12: 12, 24: 24, 48: 32}}
